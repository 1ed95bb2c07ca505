// Brings an operand of any type, order and alignment into the layout of packed.h.
#include "kernels/pack.cuh"

namespace gemmserve::kernels {
namespace {

template <DType kType, int kCapacity>
__global__ void __launch_bounds__(kHelperThreads) Pack(const __grid_constant__ Table<PackTask, kCapacity> table) {
  LetNextKernelStartIfSmall();
  int unit = blockIdx.x;
  const PackTask& task = table.Find(unit);
  const Share<kType> share(task, unit);
  AwaitPreviousKernel();
  LetNextKernelStart();
  PackRows(share);
}

// Three passes over each column: for its largest value, for those that are too small beside it, and to write it.
template <int kCapacity>
__global__ void __launch_bounds__(kHelperThreads)
    PackF32Weights(const __grid_constant__ Table<PackTask, kCapacity> table) {
  struct Findings {
    unsigned largest;
    int outliers;
    int outlier_depth;
  };
  __shared__ Findings all[32];
  int unit = blockIdx.x;
  const PackTask& task = table.Find(unit);
  const Share<DType::kF32> share(task, unit);
  Findings& found = all[share.slot()];
  if (threadIdx.x < 32) all[threadIdx.x] = {0, 0, -1};
  __syncthreads();
  AwaitPreviousKernel();
  WithElementType<float>(task.source.type, [&]<typename T>(T) {
    Range range;
    share.template ForEachChunk<T>([&](int, const T(&values)[8]) {
#pragma unroll
      for (const T value : values) range.Add(value);
    });
    atomicMax(&found.largest, range.largest);
    __syncthreads();
    range.largest = found.largest;
    if (isnan(range.scale()) && range.smallest != ~0U) {
      int outliers = 0;
      int depth = -1;
      share.template ForEachChunk<T>([&](int chunk, const T(&values)[8]) {
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const float size = fabsf(values[i]);
          if (size == 0 || size >= range.least()) continue;
          ++outliers;
          depth = chunk * 8 + i;
        }
      });
      atomicAdd(&found.outliers, outliers);
      atomicMax(&found.outlier_depth, depth);
    }
    __syncthreads();

    const float scale = found.outliers > 1 ? NAN : range.scale_of_largest();
    const int outlier_depth = isnan(scale) ? -1 : found.outlier_depth;
    if (share.leads_row()) {
      share.Column().scale = scale;
      share.Column().outlier_depth = outlier_depth;
    }
    share.template ForEachChunk<T>([&](int chunk, const T(&values)[8]) {
      float kept[8];
      Vector<uint16_t, 8> halves[2];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        kept[i] = values[i];
        halves[0].values[i] = __float_as_uint(kept[i]) >> 16;
        halves[1].values[i] = __float_as_uint(kept[i]);
        if (chunk * 8 + i != outlier_depth) continue;
        share.Column().outlier = kept[i];
        kept[i] = 0;
      }
      if (!isnan(scale)) return StoreSplit(share, chunk, kept, scale);
      for (const int plane : {0, 1})
        reinterpret_cast<Vector<uint16_t, 8>&>(share.Destination(chunk, plane)) = halves[plane];
    });
  });
}

template <int kCapacity>
__global__ void __launch_bounds__(kHelperThreads)
    PackPlain(const __grid_constant__ Table<PlainPackTask, kCapacity> table) {
  int unit = blockIdx.x;
  const PlainPackTask& task = table.Find(unit);
  const int64_t index = int64_t{unit} * kHelperThreads + threadIdx.x;
  AwaitPreviousKernel();
  if (index >= task.count) return;
  float value = 0;
  WithElementType<float>(task.source.type, [&]<typename T>(T) {
    value = *task.source.template At<T>(index / task.cols, index % task.cols);
  });
  WithElementType<float>(task.type, [&]<typename T>(T) { task.packed[index] = static_cast<T>(value); });
}

template <DType kType>
Entry EntryFor() {
  return EntryOf(Pack<kType, 1>, Pack<kType, kMaxGroup>);
}

__global__ void Empty() {}

}  // namespace

Entry PackEntry(DType type) {
  const Entry entries[] = {EntryFor<DType::kF16>(), EntryFor<DType::kBF16>(), EntryFor<DType::kF32>(),
                           EntryFor<DType::kF64>()};
  return entries[static_cast<int>(type)];
}

Entry PackF32WeightsEntry() { return EntryOf(PackF32Weights<1>, PackF32Weights<kMaxGroup>); }

Entry PlainPackEntry() { return EntryOf(PackPlain<1>, PackPlain<kMaxGroup>); }

const void* EmptyKernel() { return reinterpret_cast<const void*>(Empty); }

}  // namespace gemmserve::kernels
