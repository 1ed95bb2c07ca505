// The ways in which files hold numbers, and arrays that can be multiplied from them.
#pragma once

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "tensor/array.h"

namespace gemmserve {

struct Encoding {
  char kind = 0;  // As NumPy has it: 'f' for IEEE floats, 'i' and 'u' for integers, or 'b' for booleans.
  int bytes = 0;  // 1, 2, 4 or 8.
  bool big_endian = false;
};

// Little-endian floats are used where they are. Big-endian ones are copied, and integers and booleans become f64.
// FAILED_PRECONDITION if that is not exact.
absl::StatusOr<Array> DecodeArray(const Encoding& encoding, const Shape& shape, Order order,
                                  std::shared_ptr<std::byte> elements);

}  // namespace gemmserve
