#include "proto/errors.h"

#include <optional>
#include <string>

#include "absl/strings/cord.h"

namespace gemmserve::wire {
namespace {

// Payloads of a status.
constexpr std::string_view kReason = "gemmserve/reason";
constexpr std::string_view kField = "gemmserve/field";

}  // namespace

absl::Status InvalidField(std::string_view field, std::string_view problem, absl::StatusCode code) {
  absl::Status status(code, absl::StrCat(field, " ", problem));
  status.SetPayload(kReason, absl::Cord("INVALID_FIELD"));
  status.SetPayload(kField, absl::Cord(field));
  return status;
}

absl::Status Unavailable(std::string_view reason, std::string_view message) {
  absl::Status status = absl::UnavailableError(message);
  status.SetPayload(kReason, absl::Cord(reason));
  return status;
}

v1::Error EncodeError(const absl::Status& status) {
  v1::ErrorInfo info;
  info.set_reason(
      std::string(status.GetPayload(kReason).value_or(absl::Cord(absl::StatusCodeToString(status.code())))));
  info.set_domain("gemmserve");
  if (const std::optional<absl::Cord> field = status.GetPayload(kField)) {
    (*info.mutable_metadata())["field"] = std::string(*field);
  }
  v1::Error error;
  error.set_code(status.raw_code());
  error.set_message(status.message());
  v1::ErrorDetail& detail = *error.add_details();
  detail.set_type_url("type.googleapis.com/google.rpc.ErrorInfo");
  detail.set_value(info.SerializeAsString());
  return error;
}

absl::Status DecodeError(const v1::Error& error) {
  return {error.code() == 0 ? absl::StatusCode::kUnknown : static_cast<absl::StatusCode>(error.code()),
          error.message()};
}

grpc::Status ToGrpc(const absl::Status& status) {
  if (status.ok()) return grpc::Status::OK;
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message()),
          EncodeError(status).SerializeAsString()};
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace gemmserve::wire
