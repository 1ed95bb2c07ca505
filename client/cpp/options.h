// The arguments of the client's calls.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "gemmserve/v1/gemm.pb.h"
#include "tensor/array.h"

namespace gemmserve {

struct ClientOptions {
  // One connection carries about 2 GB/s.
  int connections = 8;
  // For how long a call is retried while the server is busy or away. A server that has never answered is not waited
  // for.
  absl::Duration retry_time = absl::Seconds(30);
  // The operands and the result of one row block, together.
  int64_t block_bytes = 2 << 20;
};

// An array, or the name of stored weights: "NAME/TENSOR", or "NAME" if the file holds one.
using Operand = std::variant<Array, std::string>;

// Makes the array for a result, in C's order. It may be called again if the weights are replaced during the call.
using Allocator = std::function<absl::StatusOr<Array>(DType type, const Shape& shape)>;

// Told how much is done. Calls come from any thread, one at a time.
using Progress = std::function<void(int64_t done, int64_t total)>;

struct MultiplyOptions {
  // These swap the last two dimensions, and leave vectors as they are.
  bool transpose_a = false;
  bool transpose_b = false;
  double alpha = 1;
  double beta = 0;
  // Needed unless beta is 0. It has the shape of the result, whose leading dimensions it may broadcast.
  std::optional<Array> c;
  // The default is the narrowest type that holds the values of A, B and C.
  std::optional<DType> output_type;
  v1::Precision precision = v1::PRECISION_UNSPECIFIED;
  v1::Priority priority = v1::PRIORITY_UNSPECIFIED;
  absl::Duration timeout = absl::InfiniteDuration();
  Allocator allocate;  // The default is Array::Allocate.
  Progress progress;
};

}  // namespace gemmserve
