// N-dimensional arrays in host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "tensor/matrix.h"
#include "tensor/shape.h"

namespace gemmserve {

// A dense array that shares ownership of its elements. They need not be aligned.
struct Array {
  DType type = DType::kF32;
  Shape shape;
  Order order = Order::kRowMajor;  // kColumnMajor is Fortran's order: the first index changes fastest.
  std::shared_ptr<std::byte> data;

  // The elements are not initialised. RESOURCE_EXHAUSTED if they do not fit in memory.
  static absl::StatusOr<Array> Allocate(DType type, Shape shape, Order order = Order::kRowMajor);

  // An array over memory that the caller keeps alive. Only arrays that are given as outputs are written.
  static Array Borrow(DType type, Shape shape, const void* data, Order order = Order::kRowMajor) {
    auto* bytes = static_cast<std::byte*>(const_cast<void*>(data));
    return {type, std::move(shape), order, std::shared_ptr<std::byte>(std::shared_ptr<void>(), bytes)};
  }

  int64_t bytes() const { return CheckedProduct(shape, SizeOf(type)).value_or(0); }

  // As in StackOf. An array in Fortran's order must have at most two dimensions.
  Stack stack() const;
};

// The indices of a top-k, in C's order. It shares ownership of them.
struct IndexArray {
  Shape shape;
  std::shared_ptr<int64_t> data;

  // As Array::Allocate.
  static absl::StatusOr<IndexArray> Allocate(Shape shape);
  // Over the memory of `storage`, whose elements are aligned and have 8 bytes.
  static IndexArray In(const Array& storage);

  std::span<int64_t> values() const { return {data.get(), static_cast<size_t>(CheckedProduct(shape).value_or(0))}; }
};

// `array` itself if it is in C's order, and otherwise a copy that is.
absl::StatusOr<Array> InRowMajorOrder(const Array& array);

}  // namespace gemmserve
