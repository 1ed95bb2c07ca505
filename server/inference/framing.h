// The inference protocol's messages with their raw tensors as cords. Protobuf has cords for single fields only, and
// would copy these, which are repeated.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <cstddef>
#include <optional>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "inference/inference.pb.h"

namespace gemmserve {

// A, B, C and BIAS.
inline constexpr size_t kMostInputs = 4;
using RawTensors = absl::InlinedVector<absl::Cord, kMostInputs>;

// Consumes `bytes`. raw_input_contents goes to `raw`.
absl::Status ParseInferRequest(grpc::ByteBuffer& bytes, inference::ModelInferRequest& request, RawTensors& raw);

// `response`, with `raw` as its raw_output_contents. With a `stream_error`, which is empty for a success, that is the
// infer_response of a ModelStreamInferResponse.
grpc::ByteBuffer SerializeInferResponse(const inference::ModelInferResponse& response, const RawTensors& raw,
                                        std::optional<std::string_view> stream_error);

}  // namespace gemmserve
