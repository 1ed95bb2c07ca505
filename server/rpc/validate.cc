#include "server/rpc/validate.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/status/status_macros.h"
#include "proto/errors.h"
#include "tensor/model.h"
#include "tensor/promotion.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

using wire::InvalidField;

std::string Size(const Layout& layout) { return absl::StrCat(layout.rows, " x ", layout.cols); }

absl::Status RefuseUnknownFields(const auto& message, LayerField field) {
  return message.unknown_fields().empty() ? absl::OkStatus() : wire::RefuseUnknownFields(message, field());
}

absl::Status CheckOperand(const v1::Operand& operand, LayerField field) {
  ABSL_RETURN_IF_ERROR(RefuseUnknownFields(operand, field));
  if (operand.source_case() == v1::Operand::SOURCE_NOT_SET) return InvalidField(field(), "is missing");
  if (operand.version() != 0 && !operand.has_stored())
    return InvalidField(field(".version"), "is for stored operands only");
  if (operand.matrix().has_shared())
    return InvalidField(field(".matrix.shared"), "is for A and C only; store it or send it");
  return absl::OkStatus();
}

// `a` is what layer `index` is given.
absl::Status CheckDepths(const v1::MultiplyRequest& request, int index, const Layout& a, const Layout& b) {
  if (a.cols == b.rows) return absl::OkStatus();
  auto with = [](bool set, std::string_view flag) {
    return absl::StrCat(set ? "; without " : "; with ", flag, " they would fit");
  };
  std::string hint = index == 0 && a.rows == b.rows ? with(request.transpose_a(), "transpose_a") : "";
  if (request.has_model()) {
    return InvalidField("a", absl::StrCat("does not fit the model ", Quote(request.model().name()), ": op(A) is ",
                                          Size(a), " and its first layer is ", Size(b), hint));
  }
  if (a.cols == b.cols) hint = with(request.layers(index).transpose_b(), "transpose_b");
  return InvalidField(LayerField{index}(".b"),
                      absl::StrCat("does not fit ", index == 0 ? "a: op(A) is " : "the layer before: its result is ",
                                   Size(a), " and op(B) is ", Size(b), hint));
}

// A factor must keep its meaning in the type of the sums.
absl::Status CheckFactor(double factor, DType type, LayerField field) {
  const double size = std::abs(factor);
  if (type == DType::kF64 || !std::isnormal(factor) ||
      (size >= std::numeric_limits<float>::min() && size <= std::numeric_limits<float>::max())) {
    return absl::OkStatus();
  }
  return InvalidField(field(), absl::StrCat("is ", factor, ", outside the range of FP32; ask for an f64 output"));
}

// Pairs a stack of `other` matrices with the `count` so far.
absl::Status Pair(int64_t other, LayerField field, int64_t& count) {
  if (count != 1 && other != 1 && other != count) {
    return InvalidField(field(), absl::StrCat("has ", other, " matrices, which cannot be paired with ", count));
  }
  if (other != 1) count = other;
  return absl::OkStatus();
}

// Checks C and the bias against the layer's `rows` x N, and sets its types. `types` has A's.
absl::Status CompleteLayer(int index, int64_t rows, OperandTypes types, JobLayer& layer) {
  const int64_t n = layer.b.stack.first.cols;
  types.b = layer.b.stack.first.type;
  if (layer.beta != 0) {
    if (layer.c.first.rows != rows || layer.c.first.cols != n) {
      return InvalidField(LayerField{index}(".c"),
                          absl::StrCat("is ", Size(layer.c.first), ", but the product is ", rows, " x ", n));
    }
    types.c = layer.c.first.type;
  }
  if (layer.bias) {
    const ConstStack& bias = layer.bias->stack;
    if (bias.count != 1 || bias.first.cols != 1 || bias.first.rows != n) {
      const std::string has = bias.count != 1        ? absl::StrCat("has ", bias.count, " matrices")
                              : bias.first.cols != 1 ? absl::StrCat("is ", Size(bias.first))
                                                     : absl::StrCat("has ", bias.first.rows, " values");
      return InvalidField(LayerField{index}(".bias"),
                          absl::StrCat(has, ", and must be one row or column of ", n, ", the product's width"));
    }
    types.bias = bias.first.type;
  }
  layer.type = types.product();
  layer.result = types.result();
  ABSL_RETURN_IF_ERROR(CheckFactor(layer.alpha, layer.type, {index, ".alpha"}));
  return CheckFactor(layer.beta, layer.type, {index, ".beta"});
}

// Narrows `d` to the values that are kept.
absl::Status ApplyTopK(const v1::MultiplyRequest& request, int64_t top_k, Layout& d) {
  if (top_k == 0)
    return request.has_indices_shared() ? InvalidField("indices_shared", "needs a top_k") : absl::OkStatus();
  if (top_k < 0) return InvalidField("top_k", absl::StrCat("is ", top_k, ", and cannot be negative"));
  d.cols = std::min(d.cols, top_k);
  if (d.cols > kMaxTopK) {
    return InvalidField("top_k", absl::StrCat("is ", top_k, ", and the limit is ", kMaxTopK),
                        absl::StatusCode::kResourceExhausted);
  }
  if (request.output_order() == v1::ORDER_COLUMN_MAJOR)
    return InvalidField("output_order", "must be row-major with a top_k");
  return absl::OkStatus();
}

// `shape` has D's type and size.
absl::Status SetResult(const v1::MultiplyRequest& request, const Layout& shape, int64_t count, Job& job) {
  ABSL_ASSIGN_OR_RETURN(const Order order, wire::Decode(request.output_order(), "output_order"));
  const int64_t leading = request.output_leading_dimension();
  const int64_t least = order == Order::kRowMajor ? shape.cols : shape.rows;
  if (leading != 0 && (leading < least || leading > kMaxDimension)) {
    return InvalidField("output_leading_dimension",
                        absl::StrCat("is ", leading, ", and must be 0 or from ", least, " to ", kMaxDimension));
  }
  const std::optional<ConstStack> d = wire::PaddedStack(shape.type, shape.rows, shape.cols, order, leading, count);
  if (!d || (job.has_top_k && !wire::PaddedStack(DType::kF64, shape.rows, shape.cols, order, leading, count))) {
    return InvalidField("d", "would have more than 2^62 bytes", absl::StatusCode::kResourceExhausted);
  }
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
  if (request.has_model()) {
    if (request.layers_size() > 0) return InvalidField("layers", "must be empty, since there is a model");
    return wire::RefuseUnknownFields(request.model(), "model");
  }
  if (request.layers_size() < 1 || request.layers_size() > kMaxLayers) {
    return InvalidField("layers",
                        absl::StrCat("has ", request.layers_size(), " entries, and must have 1 to ", kMaxLayers));
  }
  for (int i = 0; i < request.layers_size(); ++i) {
    const v1::Layer& layer = request.layers(i);
    ABSL_RETURN_IF_ERROR(RefuseUnknownFields(layer, {i}));
    ABSL_RETURN_IF_ERROR(CheckOperand(layer.b(), {i, ".b"}));
    if (layer.b().has_held() && layer.transpose_b()) {
      return InvalidField(LayerField{i}(".transpose_b"), "cannot apply to a held operand; hold it in the other order");
    }
    if (!layer.has_bias()) continue;
    ABSL_RETURN_IF_ERROR(CheckOperand(layer.bias(), {i, ".bias"}));
    if (layer.bias().has_held())
      return InvalidField(LayerField{i}(".bias.held"), "is for B only; store the bias or send it");
  }
  return absl::OkStatus();
}

absl::Status DecodeOptions(const v1::Layer& sent, LayerField field, JobLayer& layer) {
  const absl::StatusOr<Activation> activation = wire::Decode(sent.activation(), "");
  if (!activation.ok()) return wire::Decode(sent.activation(), field(".activation")).status();
  layer.activation = *activation;
  layer.normalize = sent.normalize();
  layer.alpha = sent.has_alpha() ? sent.alpha() : 1;
  layer.beta = sent.beta();
  if (layer.beta == 0) return absl::OkStatus();
  if (!sent.has_c()) return InvalidField(field(".c"), absl::StrCat("is missing, but beta is ", layer.beta));
  ABSL_ASSIGN_OR_RETURN(layer.c, wire::DecodeWithData(sent.c(), field(".c")));
  return absl::OkStatus();
}

absl::Status SelectRange(const v1::Operand& source, LayerField field, JobOperand& operand) {
  if (!source.has_range()) return absl::OkStatus();
  const v1::Range& range = source.range();
  if (source.has_matrix() || field.within != ".b")
    return InvalidField(field(".range"), "is for a stored or held B only");
  if (range.first() < 0 || range.count() < 0 || range.count() > operand.stack.count - range.first()) {
    return InvalidField(field(".range"), absl::StrCat("is ", range.count(), " from ", range.first(), ", but there are ",
                                                      operand.stack.count, " matrices"));
  }
  operand.first = range.first();
  operand.stack.count = range.count();
  return absl::OkStatus();
}

absl::Status ValidateOperation(const v1::MultiplyRequest& request, int64_t top_k, Job& job) {
  ABSL_ASSIGN_OR_RETURN(const ConstStack a, wire::DecodeWithData(request.a(), "a"));
  job.a = TransposedIf(request.transpose_a(), a);
  ABSL_ASSIGN_OR_RETURN(const bool fast, IsFast(request.precision()));
  Layout flowing = job.a.first;
  int64_t count = a.count;
  for (int i = 0; i < std::ssize(job.layers); ++i) {
    JobLayer& layer = job.layers[i];
    OperandTypes types{.a = flowing.type, .fast = fast};
    if (&layer == &job.layers.back() && request.output_type() != v1::DATA_TYPE_UNSPECIFIED) {
      ABSL_ASSIGN_OR_RETURN(types.output, wire::Decode(request.output_type(), "output_type"));
    }
    ABSL_RETURN_IF_ERROR(CheckDepths(request, i, flowing, layer.b.stack.first));
    ABSL_RETURN_IF_ERROR(CompleteLayer(i, flowing.rows, types, layer));
    ABSL_RETURN_IF_ERROR(Pair(layer.b.stack.count, {i, ".b"}, count));
    ABSL_RETURN_IF_ERROR(Pair(layer.c.count, {i, ".c"}, count));
    flowing = Layout::Of(layer.result, flowing.rows, layer.b.stack.first.cols);
  }

  if (!v1::Priority_IsValid(request.priority())) {
    return InvalidField("priority", absl::StrCat("is ", request.priority(), ", which is not a priority"));
  }
  if (request.priority() == v1::PRIORITY_LOW) job.priority = Priority::kLow;
  if (request.priority() == v1::PRIORITY_HIGH) job.priority = Priority::kHigh;
  job.has_top_k = top_k != 0;
  ABSL_RETURN_IF_ERROR(ApplyTopK(request, top_k, flowing));
  return SetResult(request, flowing, count, job);
}

}  // namespace gemmserve
