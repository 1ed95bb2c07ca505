// NumPy's .npy format, versions 1 to 3.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "tensor/array.h"
#include "tensor/file.h"

namespace gemmserve {

// Maps the file, read-only, for DecodeArray. What that cannot take is FAILED_PRECONDITION, with the cause.
absl::StatusOr<Array> ReadNpy(const File& file);

// What comes before the elements. INVALID_ARGUMENT for bf16, which the format lacks.
absl::StatusOr<std::string> EncodeNpyHeader(DType type, const Shape& shape, Order order);
// The same for int64 elements in C's order.
std::string EncodeNpyIndexHeader(const Shape& shape);

}  // namespace gemmserve
