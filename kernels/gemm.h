// A GEMM library for serving: weights are packed once, and a row's result has the same bits in any batch.
//
//   Device device = *OpenDevice(0);
//   PackWeights(device, {{b, DType::kF16, memory}}, stream);
//   Plan plan = MakePlan(device, problems);
//   Launch(device, plan, workspace, stream);
//
// Nothing here allocates device memory or waits for the GPU, and everything can be captured in a CUDA graph.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/plan.h"
#include "kernels/problem.h"

namespace gemmserve::kernels {

// Makes GPU `ordinal` the calling thread's device and loads every kernel onto it. FAILED_PRECONDITION if it is older
// than Ampere.
absl::StatusOr<Device> OpenDevice(int ordinal);

struct Packing {
  ConstView b;                       // K x N, in device memory.
  DType type;                        // The type in which products with it are taken.
  std::byte* destination = nullptr;  // layout().bytes() of device memory, aligned to 128.

  PackedLayout layout() const { return {type, static_cast<int>(b.cols), static_cast<int>(b.rows)}; }
  PackedWeights result() const { return {layout(), destination}; }
};

absl::Status PackWeights(const Device& device, std::span<const Packing> packings, cudaStream_t stream);

// `workspace` is plan.workspace_bytes() of device memory, aligned to 128, that no other stream uses meanwhile.
absl::Status Launch(const Device& device, const Plan& plan, std::byte* workspace, cudaStream_t stream);

}  // namespace gemmserve::kernels
