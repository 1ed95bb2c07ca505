#include "kernels/tensor_map.h"

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <array>

#include "absl/strings/str_cat.h"
#include "kernels/packed.h"

namespace gemmserve::kernels {

absl::Status EncodeTensorMap(const ConstView& view, int box_rows, CUtensorMap& map) {
  // Linking the driver's library would keep the server from starting where there is no GPU.
  static const auto encode = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  if (encode == nullptr) return absl::InternalError("the driver has no cuTensorMapEncodeTiled");

  const int64_t size = SizeOf(view.type);
  const std::array<cuuint64_t, 2> extents = {static_cast<cuuint64_t>(view.cols), static_cast<cuuint64_t>(view.rows)};
  const cuuint64_t pitch = RoundUp(view.line_stride() * size, kChunkBytes);
  const std::array<cuuint32_t, 2> box = {static_cast<cuuint32_t>(kBlockBytes / size),
                                         static_cast<cuuint32_t>(box_rows)};
  const std::array<cuuint32_t, 2> steps = {1, 1};
  const CUresult result = encode(&map, size == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32, 2,
                                 const_cast<std::byte*>(view.data), extents.data(), &pitch, box.data(), steps.data(),
                                 CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("CUDA failed to encode a tensor map: error ", result));
}

}  // namespace gemmserve::kernels
