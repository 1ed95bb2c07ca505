// The parameters of requests and tensors. One that is not known is refused by name, since it could change the result.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "inference/inference.pb.h"
#include "proto/wire.h"
#include "server/inference/regions.h"

namespace gemmserve {

using Parameters = google::protobuf::Map<std::string, inference::InferParameter>;

// Sets the options of `request`, and of its layer if it has one, which the built-in model does.
absl::Status ApplyParameters(const Parameters& parameters, v1::MultiplyRequest& request, absl::Duration& timeout);

// Nothing if `tensor` is not in shared memory. The result refers to `parameters`.
absl::StatusOr<std::optional<SharedPlace>> PlaceOf(const Parameters& parameters, std::string_view tensor);

}  // namespace gemmserve
