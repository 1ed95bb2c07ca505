// Matrices and packed weights that own their GPU memory. For tests and benchmarks: they abort if CUDA fails.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/gemm.h"
#include "kernels/layers.h"
#include "kernels/runtime.h"
#include "tests/support/device_oracle.h"

namespace gemmserve::testing {

// All ones, which is NaN in every type.
inline constexpr std::byte kPoison{0xff};

// Poisoned memory on the default stream.
kernels::DeviceMemory AllocatePoisoned(int64_t bytes);

// A poisoned matrix between poisoned margins.
class DeviceMatrix {
 public:
  // `misalignment` is in elements, from a multiple of 256 bytes.
  explicit DeviceMatrix(Layout layout, int misalignment = 0);
  DeviceMatrix(Layout layout, Fill fill, uint64_t seed, int misalignment = 0);

  const View& view() const { return view_; }
  void Poison() const;
  // Bytes of the margins and the padding that have lost their poison.
  int64_t CountStrayWrites() const;

  void Set(int64_t row, int64_t col, double value) const;
  double Get(int64_t row, int64_t col) const;

 private:
  int64_t bytes_;
  kernels::DeviceMemory memory_;
  View view_;
};

// In C's order.
std::vector<double> Download(const ConstView& matrix);

// Whether `layer` has left, in `row`, the largest of `scores` and their columns.
bool IsTopKOfRow(const kernels::Layer& layer, const ConstView& scores, int64_t row);

class DeviceWeights {
 public:
  DeviceWeights(const kernels::Device& device, const ConstView& b, DType type);
  const kernels::PackedWeights& packed() const { return packed_; }

 private:
  kernels::DeviceMemory memory_;
  kernels::PackedWeights packed_;
};

}  // namespace gemmserve::testing
