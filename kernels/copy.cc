#include "kernels/copy.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/entries.h"
#include "kernels/launcher.h"
#include "kernels/runtime.h"

namespace gemmserve::kernels {
namespace {

constexpr int64_t kLeastEngineBytes = 128 << 10;
// The engines handle a pitched copy line by line.
constexpr int64_t kLeastEngineLineBytes = 512;

}  // namespace

absl::Status CopyMatrices(const Device& device, std::span<const Copy> copies, cudaStream_t stream) {
  Launcher<CopyTask> launcher(device, stream, CopyEntry(), {.threads = kHelperThreads});
  for (auto [from, to] : copies) {
    if (from.empty()) continue;
    if (!from.row_major() || !to.row_major()) {
      from = from.Transposed();
      to = to.Transposed();
    }
    const int64_t size = SizeOf(from.type);
    int64_t width = from.cols * size;
    int64_t lines = from.rows;
    int64_t from_pitch = from.row_stride * size;
    int64_t to_pitch = to.row_stride * size;
    if (lines == 1 || (from_pitch == width && to_pitch == width)) {
      from_pitch = to_pitch = width *= std::exchange(lines, 1);
    }
    if (width * lines >= kLeastEngineBytes && width >= kLeastEngineLineBytes) {
      ABSL_RETURN_IF_ERROR(Check(lines == 1 ? cudaMemcpyAsync(to.data, from.data, width, cudaMemcpyDefault, stream)
                                            : cudaMemcpy2DAsync(to.data, to_pitch, from.data, from_pitch, width, lines,
                                                                cudaMemcpyDefault, stream),
                                 "copy a matrix"));
      continue;
    }
    const int64_t bits =
        reinterpret_cast<intptr_t>(from.data) | reinterpret_cast<intptr_t>(to.data) | width | from_pitch | to_pitch;
    const int word = bits % 16 == 0 ? 16 : bits % 4 == 0 ? 4 : 2;
    // The kernel counts words in 32 bits.
    constexpr int64_t kMostLines = 1 << 20;
    for (int64_t first = 0; first < lines; first += kMostLines) {
      const CopyTask task{.from = from.data + first * from_pitch,
                          .to = to.data + first * to_pitch,
                          .from_pitch = from_pitch,
                          .to_pitch = to_pitch,
                          .width = static_cast<int>(width / word),
                          .lines = static_cast<int>(std::min(kMostLines, lines - first)),
                          .word_bytes = word};
      ABSL_RETURN_IF_ERROR(launcher.Add(task, CeilDiv(int64_t{task.width} * task.lines, kCopyUnitWords)));
    }
  }
  return launcher.Flush();
}

}  // namespace gemmserve::kernels
