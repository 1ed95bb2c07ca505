#include "server/inference/inputs.h"

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/inference/parameters.h"
#include "tensor/promotion.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

constexpr std::array<std::string_view, kMostInputs> kNames = {"A", "B", "C", "BIAS"};

struct Input {
  DType type;
  Shape shape;
  v1::Matrix* matrix;  // With its type and its data, but no sizes yet.

  std::span<const int64_t> Leading(size_t trailing) const { return std::span(shape).first(shape.size() - trailing); }

  // All rows as one matrix, or a stack of the last two dimensions.
  void SetSizes(bool as_stack) const {
    matrix->set_cols(shape.back());
    matrix->set_rows(as_stack ? shape[shape.size() - 2] : CheckedProduct(Leading(1)).value_or(0));
    if (as_stack) matrix->set_count(CheckedProduct(Leading(2)).value_or(0));
  }
};
using Inputs = std::array<std::optional<Input>, kMostInputs>;

absl::Status Invalid(std::string_view name, const auto&... why) {
  return absl::InvalidArgumentError(absl::StrCat("input ", name, " ", why...));
}

v1::Matrix* MatrixFor(std::string_view name, v1::MultiplyRequest& request) {
  if (name == "A") return request.mutable_a();
  v1::Layer& layer = *request.mutable_layers(0);
  if (name == "C") return layer.mutable_c();
  return (name == "B" ? layer.mutable_b() : layer.mutable_bias())->mutable_matrix();
}

absl::Cord TypedContents(const inference::InferTensorContents& contents, DType type) {
  auto bytes = [](const auto& values) {
    return absl::Cord({reinterpret_cast<const char*>(values.data()), values.size() * sizeof *values.data()});
  };
  return type == DType::kF32 ? bytes(contents.fp32_contents()) : bytes(contents.fp64_contents());
}

// Takes the tensors of one request, in their order.
struct Reader {
  std::span<absl::Cord> raw;
  bool has_raw;
  NamedRegions& regions;
  const grpc::ServerContextBase& context;

  // The bytes that were given.
  absl::StatusOr<int64_t> TakeData(const inference::InferTensor& tensor, DType type, v1::Matrix& matrix) {
    const std::string& name = tensor.name();
    ABSL_ASSIGN_OR_RETURN(const std::optional<SharedPlace> place, PlaceOf(tensor.parameters(), name));
    if ((place || has_raw) && tensor.contents().ByteSizeLong() > 0) {
      return Invalid(name, "has contents, which cannot be mixed with raw_input_contents or shared memory");
    }
    if (place) {
      if (name == "B" || name == "BIAS") return Invalid(name, "cannot be in shared memory; send it, or store it");
      ABSL_RETURN_IF_ERROR(regions.Locate(context, *place, *matrix.mutable_shared()));
      return place->bytes;
    }
    if (has_raw) {
      if (raw.empty()) return Invalid(name, "has no entry in raw_input_contents");
      matrix.set_data(std::exchange(raw.front(), {}));
      raw = raw.subspan(1);
    } else if (SizeOf(type) > 2) {
      matrix.set_data(TypedContents(tensor.contents(), type));
    } else {
      return Invalid(name, "is ", tensor.datatype(), ", which must come in raw_input_contents");
    }
    return static_cast<int64_t>(matrix.data().size());
  }

  absl::StatusOr<Input> Take(const inference::InferTensor& tensor, v1::Matrix& matrix) {
    const std::string& name = tensor.name();
    const std::optional<DType> type = TypeOfDatatype(tensor.datatype());
    if (!type) return Invalid(name, "is ", Quote(tensor.datatype()), ", and must be FP16, BF16, FP32 or FP64");
    if (tensor.shape().empty() || std::cmp_greater(tensor.shape().size(), kMaxRank)) {
      return Invalid(name, "has ", tensor.shape().size(), " dimensions, and must have 1 to ", kMaxRank);
    }
    Input input{*type, Shape(tensor.shape().begin(), tensor.shape().end()), &matrix};
    const std::optional<int64_t> bytes = CheckedProduct(input.shape, SizeOf(*type));
    if (!bytes) return Invalid(name, "has the shape ", FormatShape(input.shape), ", which is negative or too large");
    ABSL_ASSIGN_OR_RETURN(const int64_t given, TakeData(tensor, *type, matrix));
    if (given != *bytes) {
      return Invalid(name, "has ", given, " bytes, but ", tensor.datatype(), " ", FormatShape(input.shape), " takes ",
                     *bytes);
    }
    matrix.set_type(wire::Encode(*type));
    return input;
  }
};

absl::StatusOr<ResultForm> ArrangeForModel(const Input& a, const ServedModel& model) {
  const ModelSignature& signature = model.stored()->signature;
  if (a.shape.back() != signature.input_cols) {
    return Invalid("A", "is ", FormatShape(a.shape), ", but model ", Quote(model.name()), " takes ",
                   signature.input_cols, " columns");
  }
  a.SetSizes(/*as_stack=*/false);
  ResultForm result{a.shape, Promote(a.type, signature.type)};
  result.shape.back() = signature.output_cols;
  return result;
}

// Whether A's columns match B's rows is left to the validation that every request gets.
absl::StatusOr<ResultForm> ArrangeProduct(const Inputs& inputs, const v1::MultiplyRequest& request) {
  const auto& [a, b, c, bias] = inputs;
  if (!a || !b) return Invalid(a ? "B" : "A", "is missing");
  const bool as_stack = request.transpose_a() || b->shape.size() > 2;
  if (b->shape.size() < 2 || (as_stack && a->shape.size() < 2)) {
    return Invalid(b->shape.size() < 2 ? "B" : "A", "is a vector, and must have at least 2 dimensions");
  }
  a->SetSizes(as_stack);
  b->SetSizes(/*as_stack=*/true);
  Shape shape(a->shape.begin(), a->shape.end() - 1);
  if (as_stack) {
    if (a->shape.size() == 2) {
      shape.assign(b->shape.begin(), b->shape.end() - 1);
    } else if (b->shape.size() > 2 && !std::ranges::equal(a->Leading(2), b->Leading(2))) {
      return Invalid("B", "is ", FormatShape(b->shape), ", whose leading dimensions are not those of A, ",
                     FormatShape(a->shape));
    }
    shape.back() = request.transpose_a() ? a->matrix->cols() : a->matrix->rows();
  }
  const v1::Layer& layer = request.layers(0);
  shape.push_back(layer.transpose_b() ? b->matrix->rows() : b->matrix->cols());

  OperandTypes types{a->type, b->type};
  if (c) {
    if (c->shape != shape)
      return Invalid("C", "is ", FormatShape(c->shape), ", but the product is ", FormatShape(shape));
    c->SetSizes(as_stack);
    if (layer.beta() != 0) types.c = c->type;
  }
  if (bias) {
    bias->SetSizes(/*as_stack=*/false);
    types.bias = bias->type;
  }
  return ResultForm{std::move(shape), types.result()};
}

}  // namespace

absl::StatusOr<ResultForm> TranslateInputs(const inference::ModelInferRequest& from, RawTensors& raw,
                                           const ServedModel& model, NamedRegions& regions,
                                           const grpc::ServerContextBase& context, v1::MultiplyRequest& to) {
  const auto names = std::span(kNames).first(model.stored() != nullptr ? 1 : kMostInputs);
  Reader reader{raw, !raw.empty(), regions, context};
  Inputs inputs;
  for (const inference::InferTensor& tensor : from.inputs()) {
    const auto name = std::ranges::find(names, tensor.name());
    if (name == names.end()) {
      return Invalid(Quote(tensor.name()), "is not one of the model's: ", absl::StrJoin(names, ", "));
    }
    std::optional<Input>& input = inputs[name - names.begin()];
    if (input) return Invalid(*name, "is given twice");
    ABSL_ASSIGN_OR_RETURN(input, reader.Take(tensor, *MatrixFor(*name, to)));
  }
  if (!reader.raw.empty())
    return absl::InvalidArgumentError("raw_input_contents has more entries than the inputs need");
  if (model.stored() == nullptr) return ArrangeProduct(inputs, to);
  const std::optional<Input>& a = inputs[0];
  if (!a) return Invalid("A", "is missing");
  return ArrangeForModel(*a, model);
}

}  // namespace gemmserve
