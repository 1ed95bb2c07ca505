// Products followed by what needs whole rows of their results: normalisation and top-k.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/problem.h"

namespace gemmserve::kernels {

// Both steps see the product's values before they are rounded, and keep a row's bits independent of its batch.
struct Layer {
  Problem product;
  bool normalize = false;  // Divides each row by its Euclidean length, unless that is 0.
  // If not null, product.d takes only each row's d.cols largest values, and this their columns, without padding. Equal
  // values go by their columns, and NaNs come last.
  int64_t* indices = nullptr;
};

// Gives device memory, aligned to 128, that nothing else uses until the stream has run the layers.
using Allocator = absl::FunctionRef<absl::StatusOr<std::byte*>(int64_t bytes)>;

// The scratch memory of layers that LaunchLayers keeps to, unless one row needs more. Products ask for their own
// besides.
inline constexpr int64_t kLayerScratchBytes = 128 << 20;

// The layers are independent of each other, and share launches where they can.
absl::Status LaunchLayers(const Device& device, std::span<const Layer> layers, Allocator allocate, cudaStream_t stream);

}  // namespace gemmserve::kernels
