// The arguments and results of the client's calls.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "gemmserve/v1/gemm.pb.h"
#include "tensor/activation.h"
#include "tensor/array.h"

namespace gemmserve {

// The files are read once, by Client::Connect. Each of the tls_ fields turns TLS on.
struct SecurityOptions {
  // Its first line is a bearer token, which is sent with or without TLS.
  std::filesystem::path token_file;
  bool tls = false;
  // PEM certificates to trust, instead of the system's.
  std::filesystem::path tls_ca;
  // The client's own PEM certificate and key, for mutual TLS.
  std::filesystem::path tls_cert;
  std::filesystem::path tls_key;
  // The name that the server's certificate must have, instead of the address's host.
  std::string tls_server_name;
};

struct ClientOptions {
  // To each replica. One connection carries about 2 GB/s.
  int connections = 8;
  // For how long a call is retried while the server is busy or away. A server that has never answered is not waited
  // for.
  absl::Duration retry_time = absl::Seconds(30);
  // The operands and the result of one row block, together.
  int64_t block_bytes = 2 << 20;
  SecurityOptions security;
};

// An array, or the name of stored weights: "NAME/TENSOR", or "NAME" if the file holds one.
using Operand = std::variant<Array, std::string>;

// These make the arrays for a result, in C's order. A call may start again, if its weights are replaced or its server
// goes away. Then they are called again, and the operands are read again, so a result should not overlap those.
using Allocator = std::function<absl::StatusOr<Array>(DType type, const Shape& shape)>;
using IndexAllocator = std::function<absl::StatusOr<IndexArray>(const Shape& shape)>;

// Told how much is done. Calls come from any thread, one at a time.
using Progress = std::function<void(int64_t done, int64_t total)>;

// activation(alpha * x @ b + bias), where x is the result of the layer before. The fields are as in MultiplyOptions.
struct Layer {
  Operand b;  // A matrix.
  bool transpose_b = false;
  double alpha = 1;
  std::optional<Operand> bias;
  Activation activation = Activation::kNone;
  bool normalize = false;
};

struct MultiplyOptions {
  // These swap the last two dimensions, and leave vectors as they are.
  bool transpose_a = false;
  bool transpose_b = false;
  double alpha = 1;
  double beta = 0;
  // Needed unless beta is 0. It has the shape of A @ B, whose leading dimensions it may broadcast.
  std::optional<Array> c;
  // One value for each column of A @ B, as a vector, a row or a column.
  std::optional<Operand> bias;
  Activation activation = Activation::kNone;
  // Whether each row is then divided by its Euclidean length.
  bool normalize = false;
  // Further layers. What passes between them stays on the device.
  std::vector<Layer> then;
  // The default is the narrowest type that holds the values of every operand.
  std::optional<DType> output_type;
  v1::Precision precision = v1::PRECISION_UNSPECIFIED;
  v1::Priority priority = v1::PRIORITY_UNSPECIFIED;
  absl::Duration timeout = absl::InfiniteDuration();
  Allocator allocate;               // The default is Array::Allocate.
  IndexAllocator allocate_indices;  // The default is IndexArray::Allocate.
  Progress progress;
};

// For a stored model. The other fields are as in MultiplyOptions.
struct RunOptions {
  bool transpose_a = false;
  // With 0, the model's own top-k applies, if it has one.
  int64_t top_k = 0;
  std::optional<DType> output_type;
  v1::Precision precision = v1::PRECISION_UNSPECIFIED;
  v1::Priority priority = v1::PRIORITY_UNSPECIFIED;
  absl::Duration timeout = absl::InfiniteDuration();
  Allocator allocate;
  IndexAllocator allocate_indices;
  Progress progress;
};

struct Result {
  // With top-k, the largest values of each row, largest first. Equal ones come in the order of their columns.
  Array values;
  // With top-k, the column that each of those came from.
  std::optional<IndexArray> indices;
};

}  // namespace gemmserve
