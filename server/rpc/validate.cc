#include "server/rpc/validate.h"

#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "proto/errors.h"
#include "tensor/promotion.h"

namespace gemmserve {
namespace {

using wire::InvalidField;

std::string Size(const Layout& layout) { return absl::StrCat(layout.rows, " x ", layout.cols); }

absl::Status CheckDepths(const v1::MultiplyRequest& request, const Layout& a, const Layout& b) {
  if (a.cols == b.rows) return absl::OkStatus();
  std::string hint;
  if (a.cols == b.cols) {
    hint =
        request.layers(0).transpose_b() ? "; without transpose_b they would fit" : "; with transpose_b they would fit";
  } else if (a.rows == b.rows) {
    hint = request.transpose_a() ? "; without transpose_a they would fit" : "; with transpose_a they would fit";
  }
  return InvalidField("layers[0].b",
                      absl::StrCat("does not fit a: op(A) is ", Size(a), " and op(B) is ", Size(b), hint));
}

// A factor must keep its meaning in the type of the sums.
absl::Status CheckFactor(double factor, DType type, std::string_view field) {
  const double size = std::abs(factor);
  if (type == DType::kF64 || !std::isnormal(factor) ||
      (size >= std::numeric_limits<float>::min() && size <= std::numeric_limits<float>::max())) {
    return absl::OkStatus();
  }
  return InvalidField(field, absl::StrCat("is ", factor, ", outside the range of FP32; ask for an f64 output"));
}

absl::Status SelectRange(const v1::Operand& operand, Job& job) {
  if (!operand.has_range()) return absl::OkStatus();
  const v1::Range& range = operand.range();
  if (operand.has_matrix()) return InvalidField("layers[0].b.range", "is for stored and held operands only");
  if (range.first() < 0 || range.count() < 0 || range.count() > job.b.count - range.first()) {
    return InvalidField("layers[0].b.range", absl::StrCat("is ", range.count(), " from ", range.first(),
                                                          ", but there are ", job.b.count, " matrices"));
  }
  job.first_weight = range.first();
  job.b.count = range.count();
  return absl::OkStatus();
}

absl::StatusOr<int64_t> ResultCount(const Job& job) {
  int64_t count = job.a.count;
  for (const auto& [field, other] : {std::pair("layers[0].b", job.b.count), {"layers[0].c", job.c.count}}) {
    if (count != 1 && other != 1 && other != count) {
      return InvalidField(field, absl::StrCat("has ", other, " matrices, which cannot be paired with ", count));
    }
    if (other != 1) count = other;
  }
  return count;
}

absl::Status SetResult(const v1::MultiplyRequest& request, DType type, Job& job) {
  const int64_t m = job.a.first.rows;
  const int64_t n = job.b.first.cols;
  ABSL_ASSIGN_OR_RETURN(const int64_t count, ResultCount(job));
  ABSL_ASSIGN_OR_RETURN(const Order order, wire::Decode(request.output_order(), "output_order"));
  const int64_t leading = request.output_leading_dimension();
  const int64_t least = order == Order::kRowMajor ? n : m;
  if (leading != 0 && (leading < least || leading > kMaxDimension)) {
    return InvalidField("output_leading_dimension",
                        absl::StrCat("is ", leading, ", and must be 0 or from ", least, " to ", kMaxDimension));
  }
  const std::optional<ConstStack> d = wire::PaddedStack(type, m, n, order, leading, count);
  if (!d) return InvalidField("d", "would have more than 2^62 bytes", absl::StatusCode::kResourceExhausted);
  job.d = {{d->first.layout()}, d->count, d->stride_bytes};
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> IsFast(v1::Precision precision) {
  if (v1::Precision_IsValid(precision)) return precision == v1::PRECISION_FAST;
  return InvalidField("precision", absl::StrCat("is ", precision, ", which is not a precision"));
}

absl::Status ValidateStructure(const v1::MultiplyRequest& request) {
  ABSL_RETURN_IF_ERROR(wire::RefuseUnknownFields(request, "request"));
  if (!request.has_a()) return InvalidField("a", "is missing");
  if (request.layers_size() != 1) {
    return InvalidField("layers", absl::StrCat("has ", request.layers_size(), " entries, and must have 1"));
  }
  const v1::Operand& b = request.layers(0).b();
  ABSL_RETURN_IF_ERROR(wire::RefuseUnknownFields(request.layers(0), "layers[0]"));
  ABSL_RETURN_IF_ERROR(wire::RefuseUnknownFields(b, "layers[0].b"));
  if (b.source_case() == v1::Operand::SOURCE_NOT_SET) return InvalidField("layers[0].b", "is missing");
  if (b.version() != 0 && !b.has_stored()) return InvalidField("layers[0].b.version", "is for stored operands only");
  if (b.matrix().has_shared())
    return InvalidField("layers[0].b.matrix.shared", "is for A and C only; store B or send it");
  if (b.has_held() && request.layers(0).transpose_b()) {
    return InvalidField("layers[0].transpose_b", "cannot apply to a held operand; hold it in the other order");
  }
  return absl::OkStatus();
}

absl::Status ValidateOperation(const v1::MultiplyRequest& request, const ConstStack& b, Job& job) {
  const v1::Layer& layer = request.layers(0);
  ABSL_ASSIGN_OR_RETURN(const ConstStack a, wire::DecodeWithData(request.a(), "a"));
  job.a = TransposedIf(request.transpose_a(), a);
  job.b = b;
  ABSL_RETURN_IF_ERROR(SelectRange(layer.b(), job));
  ABSL_RETURN_IF_ERROR(CheckDepths(request, job.a.first, b.first));

  OperandTypes types{a.first.type, b.first.type};
  job.alpha = layer.has_alpha() ? layer.alpha() : 1;
  job.beta = layer.beta();
  if (job.beta != 0) {
    if (!layer.has_c()) return InvalidField("layers[0].c", absl::StrCat("is missing, but beta is ", job.beta));
    ABSL_ASSIGN_OR_RETURN(job.c, wire::DecodeWithData(layer.c(), "layers[0].c"));
    if (job.c.first.rows != job.a.first.rows || job.c.first.cols != b.first.cols) {
      return InvalidField("layers[0].c", absl::StrCat("is ", Size(job.c.first), ", but the product is ",
                                                      job.a.first.rows, " x ", b.first.cols));
    }
    types.c = job.c.first.type;
  }
  if (request.output_type() != v1::DATA_TYPE_UNSPECIFIED) {
    ABSL_ASSIGN_OR_RETURN(types.output, wire::Decode(request.output_type(), "output_type"));
  }
  ABSL_ASSIGN_OR_RETURN(types.fast, IsFast(request.precision()));
  job.type = types.product();
  ABSL_RETURN_IF_ERROR(CheckFactor(job.alpha, job.type, "layers[0].alpha"));
  ABSL_RETURN_IF_ERROR(CheckFactor(job.beta, job.type, "layers[0].beta"));

  if (!v1::Priority_IsValid(request.priority())) {
    return InvalidField("priority", absl::StrCat("is ", request.priority(), ", which is not a priority"));
  }
  if (request.priority() == v1::PRIORITY_LOW) job.priority = Priority::kLow;
  if (request.priority() == v1::PRIORITY_HIGH) job.priority = Priority::kHigh;
  return SetResult(request, types.result(), job);
}

}  // namespace gemmserve
