// An array as the stack of matrices that a product's blocks are cut from.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "client/cpp/loans.h"
#include "client/cpp/matmul.h"

namespace gemmserve {

// INVALID_ARGUMENT, with `name`, if the shape is impossible or the elements are missing.
absl::Status CheckArray(const Array& array, std::string_view name);

class Matrices {
 public:
  // Each has `rows` and `cols` after any transposition. With `shared`, an array in that memory is used in place.
  static absl::StatusOr<Matrices> Of(const Array& array, int64_t rows, int64_t cols, bool transposed = false,
                                     const SharedMemory* shared = nullptr);

  const Array& array() const { return array_; }
  const Stack& all() const { return stack_; }
  Stack Part(Block::Run run, int64_t first_row, int64_t rows) const;

  bool is_shared() const { return region_.has_value(); }
  // Does nothing unless the array is shared.
  void Locate(const Stack& part, absl::FunctionRef<v1::SharedLocation*()> location) const;
  // The message refers to the array's memory, if the part is all of one piece.
  absl::Status Encode(const Stack& part, v1::Matrix& matrix) const;

 private:
  Array array_;
  Stack stack_;
  std::optional<SharedMemory::Place> region_;
};

}  // namespace gemmserve
