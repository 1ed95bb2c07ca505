// Shapes of N-dimensional arrays, outermost first.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "absl/container/inlined_vector.h"
#include "tensor/matrix.h"

namespace gemmserve {

using Shape = absl::InlinedVector<int64_t, 4>;

// As in NumPy.
inline constexpr size_t kMaxRank = 64;

// `unit` times every size. Nothing if a size is negative, or if the product of those that are not 0 is beyond 2^62, so
// that any part of a product that is returned can be computed safely.
constexpr std::optional<int64_t> CheckedProduct(std::span<const int64_t> sizes, int64_t unit = 1) {
  bool empty = false;
  for (const int64_t size : sizes) {
    empty |= size == 0;
    if (size < 0 || (size > 0 && __builtin_mul_overflow(unit, size, &unit)) || unit > int64_t{1} << 62) return {};
  }
  return empty ? 0 : unit;
}

// A C-ordered array, whose CheckedProduct exists, as a stack of matrices. A vector is one column, and a scalar 1 x 1.
template <typename Byte>
constexpr BasicStack<Byte> StackOf(DType type, std::span<const int64_t> shape, Byte* data) {
  const size_t rank = shape.size();
  const Layout layout =
      rank >= 2 ? Layout::Of(type, shape[rank - 2], shape[rank - 1]) : Layout::Of(type, rank == 1 ? shape[0] : 1, 1);
  return {{layout, data}, rank > 2 ? CheckedProduct(shape.first(rank - 2)).value_or(0) : 1, layout.dense_bytes()};
}

}  // namespace gemmserve
