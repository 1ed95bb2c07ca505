// Non-owning views of strided matrices, in host or device memory.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "tensor/dtype.h"

namespace gemmserve {

// The most rows or columns that a matrix may have.
inline constexpr int64_t kMaxDimension = std::numeric_limits<int32_t>::max();

template <typename T>
constexpr T CeilDiv(T value, std::type_identity_t<T> unit) {
  return value / unit + (value % unit != 0 ? 1 : 0);
}

template <typename T>
constexpr T RoundUp(T value, std::type_identity_t<T> unit) {
  return CeilDiv(value, unit) * unit;
}

enum class Order : uint8_t { kRowMajor, kColumnMajor };

// Element (i, j) is i * row_stride + j * col_stride elements from the start. One of the strides is 1.
struct Layout {
  DType type = DType::kF32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t row_stride = 0;
  int64_t col_stride = 1;

  // A leading dimension of 0 means no padding.
  static constexpr Layout Of(DType type, int64_t rows, int64_t cols, Order order = Order::kRowMajor,
                             int64_t leading_dimension = 0) {
    if (order == Order::kRowMajor) return {type, rows, cols, leading_dimension != 0 ? leading_dimension : cols, 1};
    return {type, rows, cols, 1, leading_dimension != 0 ? leading_dimension : rows};
  }

  constexpr bool empty() const { return rows == 0 || cols == 0; }
  constexpr Layout Transposed() const { return {type, cols, rows, col_stride, row_stride}; }

  // A matrix that can be read in both orders, such as an unpadded vector, counts as row-major.
  constexpr bool row_major() const { return col_stride == 1 || cols <= 1; }
  constexpr Order order() const { return row_major() ? Order::kRowMajor : Order::kColumnMajor; }

  // The matrix is lines() contiguous runs of line_length() elements, which start line_stride() elements apart.
  constexpr int64_t lines() const { return row_major() ? rows : cols; }
  constexpr int64_t line_length() const { return row_major() ? cols : rows; }
  constexpr int64_t line_stride() const {
    if (lines() <= 1) return line_length();
    return row_major() ? row_stride : col_stride;
  }

  // From the first element to the end of the last.
  constexpr int64_t span_bytes() const {
    return empty() ? 0 : ((lines() - 1) * line_stride() + line_length()) * SizeOf(type);
  }

  // The elements alone, without padding.
  constexpr int64_t dense_bytes() const { return rows * cols * SizeOf(type); }
};

template <typename Byte>
struct BasicView : Layout {
  Byte* data = nullptr;

  constexpr const Layout& layout() const { return *this; }
  constexpr Byte* At(int64_t row, int64_t col) const {
    return data + (row * row_stride + col * col_stride) * SizeOf(type);
  }
  constexpr BasicView Transposed() const { return {Layout::Transposed(), data}; }
  constexpr BasicView Rows(int64_t first, int64_t count) const {
    return {{type, count, cols, row_stride, col_stride}, At(first, 0)};
  }
  constexpr BasicView Cols(int64_t first, int64_t count) const { return Transposed().Rows(first, count).Transposed(); }

  template <std::same_as<const Byte> ConstByte>
  constexpr operator BasicView<ConstByte>() const {  // NOLINT(google-explicit-constructor): as T* to const T*.
    return {layout(), data};
  }
};

using View = BasicView<std::byte>;
using ConstView = BasicView<const std::byte>;

// `count` matrices of one layout. A stack of one matrix answers to every index.
template <typename Byte>
struct BasicStack {
  BasicView<Byte> first;
  int64_t count = 1;
  int64_t stride_bytes = 0;

  constexpr BasicView<Byte> operator[](int64_t index) const {
    return {first.layout(), first.data + (count == 1 ? 0 : index * stride_bytes)};
  }
  constexpr int64_t span_bytes() const {
    return count == 0 || first.empty() ? 0 : (count - 1) * stride_bytes + first.span_bytes();
  }
};

using Stack = BasicStack<std::byte>;
using ConstStack = BasicStack<const std::byte>;

}  // namespace gemmserve
