#include "tensor/array.h"

#include <algorithm>
#include <cstdlib>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "tensor/convert.h"
#include "tensor/text.h"

namespace gemmserve {

absl::StatusOr<Array> Array::Allocate(DType type, Shape shape, Order order) {
  const std::optional<int64_t> bytes = CheckedProduct(shape, SizeOf(type));
  void* data = bytes ? std::malloc(std::max<int64_t>(*bytes, 1)) : nullptr;
  if (data == nullptr) {
    return absl::ResourceExhaustedError(
        absl::StrCat("no memory for an array of ", Name(type), " ", FormatShape(shape)));
  }
  return Array{type, std::move(shape), order, {static_cast<std::byte*>(data), std::free}};
}

Stack Array::stack() const {
  Stack stack = StackOf(type, shape, data.get());
  if (order == Order::kColumnMajor)
    stack.first = {Layout::Of(type, stack.first.rows, stack.first.cols, order), data.get()};
  return stack;
}

absl::StatusOr<IndexArray> IndexArray::Allocate(Shape shape) {
  ABSL_ASSIGN_OR_RETURN(const Array storage, Array::Allocate(DType::kF64, std::move(shape)));
  return In(storage);
}

IndexArray IndexArray::In(const Array& storage) {
  return {storage.shape, std::reinterpret_pointer_cast<int64_t>(storage.data)};
}

absl::StatusOr<Array> InRowMajorOrder(const Array& array) {
  Array result = array;
  result.order = Order::kRowMajor;
  if (array.order == Order::kRowMajor || array.bytes() == 0) return result;
  // Each pass brings the fastest of the dimensions that are still reversed to the front of those.
  int64_t done = 1;
  int64_t rest = array.bytes() / SizeOf(array.type);
  for (const int64_t size : array.shape) {
    rest /= size;
    if (size > 1 && rest > 1) {
      ABSL_ASSIGN_OR_RETURN(Array next, Array::Allocate(array.type, array.shape));
      for (int64_t i = 0; i < done; ++i) {
        const int64_t offset = i * size * rest * SizeOf(array.type);
        ConvertMatrix({Layout::Of(array.type, size, rest, Order::kColumnMajor), result.data.get() + offset},
                      {Layout::Of(array.type, size, rest), next.data.get() + offset});
      }
      result = std::move(next);
    }
    done *= size;
  }
  return result;
}

}  // namespace gemmserve
