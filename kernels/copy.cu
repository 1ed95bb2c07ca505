// Many small copies in one launch. Either side may be pinned host memory.
#include "kernels/device_math.cuh"
#include "kernels/entries.h"

namespace gemmserve::kernels {
namespace {

template <typename Word>
__device__ __forceinline__ void CopyWords(const CopyTask& task, unsigned first) {
  constexpr int kPerThread = kCopyUnitWords / kHelperThreads;
  Word words[kPerThread];
  Word* destinations[kPerThread];
  // A load over PCIe takes more than a microsecond, so all are issued before the first store.
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const unsigned index = first + i * kHelperThreads + threadIdx.x;
    const unsigned line = index / task.width;
    const unsigned word = index % task.width;
    destinations[i] = nullptr;
    if (line < task.lines) {
      words[i] = reinterpret_cast<const Word*>(task.from + line * task.from_pitch)[word];
      destinations[i] = reinterpret_cast<Word*>(task.to + line * task.to_pitch) + word;
    }
  }
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    if (destinations[i] != nullptr) *destinations[i] = words[i];
  }
}

template <int kCapacity>
__global__ void __launch_bounds__(kHelperThreads) Copy(const __grid_constant__ Table<CopyTask, kCapacity> table) {
  LetNextKernelStartIfSmall();
  int unit = blockIdx.x;
  const CopyTask& task = table.Find(unit);
  const unsigned first = static_cast<unsigned>(unit) * kCopyUnitWords;
  AwaitPreviousKernel();
  LetNextKernelStart();
  if (task.word_bytes == 16) {
    CopyWords<uint4>(task, first);
  } else if (task.word_bytes == 4) {
    CopyWords<uint32_t>(task, first);
  } else {
    CopyWords<uint16_t>(task, first);
  }
}

}  // namespace

Entry CopyEntry() { return EntryOf(Copy<1>, Copy<kMaxGroup>); }

}  // namespace gemmserve::kernels
