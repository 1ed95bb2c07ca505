// Between Abseil's statuses and those on the wire.
#pragma once

#include <grpcpp/support/status.h>

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gemmserve/v1/gemm.pb.h"

namespace gemmserve::wire {

// The trailer in which a server says how many milliseconds to wait before a retry.
inline constexpr std::string_view kPushbackKey = "grpc-retry-pushback-ms";

// An error whose message is `field`, a space and `problem`.
absl::Status InvalidField(std::string_view field, std::string_view problem,
                          absl::StatusCode code = absl::StatusCode::kInvalidArgument);

// UNAVAILABLE, with `reason` in its ErrorInfo.
absl::Status Unavailable(std::string_view reason, std::string_view message);

// A field from a newer version of the API could change the result, so it is never ignored.
absl::Status RefuseUnknownFields(const auto& message, std::string_view field) {
  if (message.unknown_fields().empty()) return absl::OkStatus();
  return InvalidField(field, absl::StrCat("has a field number ", message.unknown_fields().field(0).number(),
                                          ", which this version of gemmserve does not know"));
}

v1::Error EncodeError(const absl::Status& status);
absl::Status DecodeError(const v1::Error& error);
grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

}  // namespace gemmserve::wire
