// One CUDA stream, with the device memory for one batch. While one lane computes, others copy in and out.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kernels/copy.h"
#include "kernels/gemm.h"
#include "kernels/layers.h"
#include "kernels/runtime.h"
#include "server/engine/engine.h"

namespace gemmserve {

// Packed matrices, one after another.
struct CudaWeights : Weights {
  kernels::DeviceMemory memory;
  kernels::PackedLayout layout{};

  std::byte* At(int64_t index) const { return memory.get() + index * layout.bytes(); }
};

class CudaLane {
 public:
  static absl::StatusOr<CudaLane> Make(const kernels::Device& device);

  // As Engine::Run. The lane's GPU is the calling thread's device.
  absl::StatusOr<StageSeconds> Run(std::span<const Product> batch);

 private:
  absl::Status Enqueue(std::span<const Product> batch, bool measured);
  absl::Status Add(const Product& product);
  // Device memory that lasts until the batch ends.
  absl::StatusOr<std::byte*> Take(int64_t bytes);
  // A device matrix for `rows` rows like those of `host`, which can be copied from and to it without transposing.
  absl::StatusOr<View> Mirror(const Layout& host, int64_t rows);
  // Where the kernels find a B or a bias, which is copied in and packed if it came with its request.
  absl::StatusOr<kernels::PackedWeights> Place(const Parameter& parameter, DType type);
  // A device matrix for one matrix of each part, below each other, which is copied in, or out.
  absl::StatusOr<View> StackIn(const Product& product, absl::FunctionRef<ConstView(const Rows&)> matrix_of);
  absl::StatusOr<View> StackOut(const Product& product, absl::FunctionRef<View(const Rows&)> matrix_of);

  kernels::Device device_;
  kernels::Stream stream_;
  std::array<kernels::Event, 4> marks_;  // Before, between and after the three stages.
  absl::Time next_measurement_;
  kernels::DeviceMemory arena_;
  int64_t arena_used_ = 0;
  std::vector<kernels::DeviceMemory> outsized_;

  std::vector<kernels::Copy> copies_in_;
  std::vector<kernels::Packing> packings_;
  std::vector<std::vector<kernels::Layer>> depths_;  // The first layer of each product, then the second, and so on.
  std::vector<kernels::Copy> copies_out_;
};

}  // namespace gemmserve
