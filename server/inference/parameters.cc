#include "server/inference/parameters.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/inference/models.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

// Some clients have no parameters but strings, so a string may spell any value.
class Setting {
 public:
  Setting(std::string_view name, const inference::InferParameter& value) : name_(name), value_(value) {}

  bool operator==(std::string_view name) const { return name_ == name; }
  std::string_view text() const { return value_.string_param(); }

  absl::Status Refuse(const auto&... why) const {
    return absl::InvalidArgumentError(absl::StrCat("the parameter ", Quote(name_), " ", why...));
  }

  absl::StatusOr<bool> Flag() const {
    bool flag = value_.bool_param();
    if (value_.has_bool_param() || absl::SimpleAtob(text(), &flag)) return flag;
    return Refuse("must be true or false");
  }

  absl::StatusOr<int64_t> Count(int64_t most = INT64_MAX) const {
    int64_t count = value_.has_uint64_param() ? static_cast<int64_t>(value_.uint64_param()) : value_.int64_param();
    const bool is_integer = value_.has_uint64_param() || value_.has_int64_param() || absl::SimpleAtoi(text(), &count);
    if (is_integer && count >= 0 && count <= most) return count;
    return Refuse("must be an integer from 0 to ", most);
  }

  absl::StatusOr<double> Number() const {
    if (value_.has_int64_param()) return static_cast<double>(value_.int64_param());
    if (value_.has_uint64_param()) return static_cast<double>(value_.uint64_param());
    double number = value_.double_param();
    if (value_.has_double_param() || absl::SimpleAtod(text(), &number)) return number;
    return Refuse("must be a number");
  }

  template <typename T, size_t kCount>
  absl::StatusOr<T> OneOf(const std::array<T, kCount>& choices, std::string_view (*name_of)(T)) const {
    if (const auto* found = std::ranges::find(choices, text(), name_of); found != choices.end()) return *found;
    return Refuse("must be one of ",
                  absl::StrJoin(choices, ", ", [name_of](std::string* out, T choice) { *out += name_of(choice); }));
  }

 private:
  std::string_view name_;
  const inference::InferParameter& value_;
};

std::string_view PrecisionName(v1::Precision precision) { return precision == v1::PRECISION_FAST ? "fast" : "exact"; }

absl::Status ApplyToLayer(const Setting& parameter, v1::MultiplyRequest& request) {
  v1::Layer& layer = *request.mutable_layers(0);
  if (parameter == "alpha") {
    ABSL_ASSIGN_OR_RETURN(const double alpha, parameter.Number());
    layer.set_alpha(alpha);
  } else if (parameter == "beta") {
    ABSL_ASSIGN_OR_RETURN(const double beta, parameter.Number());
    layer.set_beta(beta);
  } else if (parameter == "activation") {
    ABSL_ASSIGN_OR_RETURN(const Activation activation, parameter.OneOf(kActivations, Name));
    layer.set_activation(wire::Encode(activation));
  } else if (parameter == "normalize" || parameter == "transpose_a" || parameter == "transpose_b") {
    ABSL_ASSIGN_OR_RETURN(const bool flag, parameter.Flag());
    if (parameter == "normalize") layer.set_normalize(flag);
    if (parameter == "transpose_a") request.set_transpose_a(flag);
    if (parameter == "transpose_b") layer.set_transpose_b(flag);
  } else {
    return parameter.Refuse(
        "is not supported; there are alpha, beta, activation, normalize, transpose_a, transpose_b, top_k, out_dtype, "
        "precision, priority and timeout");
  }
  return absl::OkStatus();
}

absl::Status Apply(const Setting& parameter, v1::MultiplyRequest& request, absl::Duration& timeout) {
  // Every response is a final one, so none need be empty.
  if (parameter == "triton_enable_empty_final_response") return absl::OkStatus();
  if (parameter == "top_k") {
    ABSL_ASSIGN_OR_RETURN(const int64_t k, parameter.Count());
    request.set_top_k(k);
  } else if (parameter == "out_dtype") {
    ABSL_ASSIGN_OR_RETURN(const DType type, parameter.OneOf(kDTypes, DatatypeName));
    request.set_output_type(wire::Encode(type));
  } else if (parameter == "precision") {
    ABSL_ASSIGN_OR_RETURN(const v1::Precision precision,
                          parameter.OneOf(std::array{v1::PRECISION_EXACT, v1::PRECISION_FAST}, PrecisionName));
    request.set_precision(precision);
  } else if (parameter == "priority") {
    constexpr std::array kLevels = {v1::PRIORITY_NORMAL, v1::PRIORITY_HIGH, v1::PRIORITY_NORMAL, v1::PRIORITY_LOW};
    ABSL_ASSIGN_OR_RETURN(const int64_t level, parameter.Count(kLevels.size() - 1));
    request.set_priority(kLevels[level]);
  } else if (parameter == "timeout") {
    ABSL_ASSIGN_OR_RETURN(const int64_t microseconds, parameter.Count());
    if (microseconds != 0) timeout = absl::Microseconds(microseconds);
  } else if (request.layers().empty()) {
    return parameter.Refuse(
        "is not supported for a stored model, which has top_k, out_dtype, precision, priority and timeout");
  } else {
    return ApplyToLayer(parameter, request);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ApplyParameters(const Parameters& parameters, v1::MultiplyRequest& request, absl::Duration& timeout) {
  for (const auto& [name, value] : parameters) ABSL_RETURN_IF_ERROR(Apply({name, value}, request, timeout));
  return absl::OkStatus();
}

absl::StatusOr<std::optional<SharedPlace>> PlaceOf(const Parameters& parameters, std::string_view tensor) {
  if (parameters.empty()) return std::nullopt;
  SharedPlace place{.bytes = -1};
  for (const auto& [name, value] : parameters) {
    const Setting parameter(name, value);
    if (parameter == "shared_memory_region") {
      place.region = parameter.text();
    } else if (parameter == "shared_memory_byte_size") {
      ABSL_ASSIGN_OR_RETURN(place.bytes, parameter.Count());
    } else if (parameter == "shared_memory_offset") {
      ABSL_ASSIGN_OR_RETURN(place.offset, parameter.Count());
    } else {
      return parameter.Refuse("of ", tensor, " is not supported",
                              parameter == "classification" ? "; give the request the parameter top_k" : "");
    }
  }
  if (!place.region.empty() && place.bytes >= 0) return place;
  return absl::InvalidArgumentError(
      absl::StrCat(tensor, " needs both shared_memory_region and shared_memory_byte_size"));
}

}  // namespace gemmserve
