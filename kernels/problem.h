// What the library computes, and on what.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/packed.h"
#include "tensor/activation.h"
#include "tensor/matrix.h"

namespace gemmserve::kernels {

enum class Family : uint8_t { kSm80, kSm90 };

// What the planner knows of a GPU. OpenDevice fills it in; tests may describe any.
struct Device {
  Family family = Family::kSm80;
  bool overlaps_launches = false;  // Has programmatic dependent launch.
  int sm_count = 0;
  int shared_bytes = 0;  // The most that one thread block may have.
  int64_t l2_bytes = 0;
  double memory_bytes_per_clock = 0;  // Per clock of the SMs.

  // The same GPU, running what an A100 would.
  constexpr Device AsAmpere() const {
    return {Family::kSm80, false, sm_count, std::min(shared_bytes, 166912), l2_bytes, memory_bytes_per_clock};
  }
};

// Whether the rows of `view` can be moved in chunks.
inline bool HasAlignedRows(const ConstView& view) {
  return view.row_major() && reinterpret_cast<uintptr_t>(view.data) % kChunkBytes == 0 &&
         (view.rows == 1 || view.row_stride * SizeOf(view.type) % kChunkBytes == 0);
}

// B as PackWeights leaves it. Its layout has N rows of depth K, and its type is the one in which the product is taken.
struct PackedWeights {
  PackedLayout layout;
  const std::byte* data = nullptr;
};

// D = activation(alpha * A * B + beta * C + bias), all in device memory. A is converted to the type of B. No operand is
// f64 unless B is. With beta = 0, C is ignored. C and D may be the same matrix, and nothing else may overlap D.
struct Problem {
  ConstView a;
  PackedWeights b;
  ConstView c;
  View d;
  double alpha = 1;
  double beta = 0;
  const std::byte* bias = nullptr;  // N values of SumType(type()).
  Activation activation = Activation::kNone;

  // For the two passes of a top-k, whose K is not split. In the first, D takes the maximum of each group of kGroupCols
  // columns, in the type of the sums. In the second, each row of D takes its own d.cols / kGroupCols groups, whose
  // numbers are the rows of `groups`.
  bool takes_maxima = false;
  const int64_t* groups = nullptr;

  int m() const { return static_cast<int>(a.rows); }
  int n() const { return b.layout.rows; }
  int k() const { return b.layout.depth; }
  DType type() const { return b.layout.type; }
};

}  // namespace gemmserve::kernels
