// Moves matrices between pinned host memory and the GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <span>

#include "absl/status/status.h"
#include "kernels/problem.h"

namespace gemmserve::kernels {

// Both views have the same type, shape and order, and may differ in padding.
struct Copy {
  ConstView from;
  View to;
};

// Large copies go to the copy engines, which work while other streams compute. All the small ones share a kernel,
// which costs one launch instead of one each.
absl::Status CopyMatrices(const Device& device, std::span<const Copy> copies, cudaStream_t stream);

}  // namespace gemmserve::kernels
