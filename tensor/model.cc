#include "tensor/model.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

using Json = nlohmann::json;

constexpr int kFormat = 1;

absl::Status Invalid(const auto&... parts) {
  return absl::FailedPreconditionError(absl::StrCat("the model's ", parts...));
}

absl::StatusOr<ModelLayer> ParseLayer(const Json& json, const std::string& where) {
  if (!json.is_object() || !json.contains("weight")) return Invalid(where, " names no weight");
  ModelLayer layer;
  for (const auto& [key, value] : json.items()) {
    if (key == "weight" && value.is_string()) {
      layer.weight = value;
    } else if (key == "bias" && value.is_string()) {
      layer.bias = value;
    } else if (key == "transpose" && value.is_boolean()) {
      layer.transpose = value;
    } else if (key == "normalize" && value.is_boolean()) {
      layer.normalize = value;
    } else if (key == "alpha" && value.is_number()) {
      layer.alpha = value;
    } else if (key == "activation" && value.is_string()) {
      const auto& name = value.get_ref<const std::string&>();
      const auto* found = std::ranges::find(kActivations, name, [](Activation known) { return Name(known); });
      if (found == kActivations.end()) {
        return Invalid(where, " has the activation ", Quote(name),
                       "; there are relu, gelu, gelu-tanh, silu, sigmoid and tanh");
      }
      layer.activation = *found;
    } else if (!value.is_null() || key == "weight") {
      return Invalid(where, " has ", Quote(key), " as a JSON ", value.type_name(),
                     "; a layer has the strings weight, bias and activation, the booleans transpose and normalize, and "
                     "the number alpha");
    }
  }
  return layer;
}

// Finds a tensor that can be multiplied, and widens `type` to hold it.
absl::StatusOr<const TensorEntry*> Use(std::span<const TensorEntry> tensors, const std::string& name,
                                       const std::string& where, std::optional<DType>& type) {
  const auto found = std::ranges::lower_bound(tensors, name, {}, &TensorEntry::name);
  if (found == tensors.end() || found->name != name)
    return Invalid(where, " names ", Quote(name), ", which is not a tensor of the file");
  const absl::StatusOr<DType> own = TypeOfSafetensorsName(found->type);
  if (!own.ok()) return Invalid(where, " names ", Quote(name), ", and ", own.status().message());
  type = Promote(type.value_or(*own), *own);
  return &*found;
}

}  // namespace

absl::StatusOr<std::optional<Model>> Model::Of(const SafetensorsHeader& header) {
  if (const auto listed = header.metadata().find(kModelKey); listed != header.metadata().end()) {
    return Parse(listed->second);
  }
  if (header.tensors().size() != 1) return std::nullopt;
  Model model{{{.weight = header.tensors()[0].name}}};
  if (!model.Signature(header.tensors()).ok()) return std::nullopt;
  return model;
}

absl::StatusOr<Model> Model::Parse(std::string_view json) {
  const Json root = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!root.is_object()) return Invalid("description, ", kModelKey, ", is not a string that holds a JSON object");
  if (!root.contains("format") || root["format"] != kFormat) {
    return Invalid("format is not ", kFormat, ", the one that this version of gemmserve reads");
  }
  Model model;
  for (const auto& [key, value] : root.items()) {
    if (key == "layers" && value.is_array()) {
      for (const Json& layer : value) {
        const std::string where = absl::StrCat("layers[", model.layers.size(), "]");
        ABSL_ASSIGN_OR_RETURN(model.layers.emplace_back(), ParseLayer(layer, where));
      }
    } else if (key == "top_k" && value.is_number_integer()) {
      model.top_k = value;
    } else if (key != "format" && !value.is_null()) {
      return Invalid("description has ", Quote(key), " as a JSON ", value.type_name(),
                     "; it has the integers format and top_k, and the array layers");
    }
  }
  return model;
}

std::string Model::ToJson() const {
  Json root = {{"format", kFormat}, {"layers", Json::array()}};
  if (top_k != 0) root["top_k"] = top_k;
  for (const ModelLayer& layer : layers) {
    Json& json = root["layers"].emplace_back(Json{{"weight", layer.weight}});
    if (layer.bias) json["bias"] = *layer.bias;
    if (layer.transpose) json["transpose"] = true;
    if (layer.alpha != 1) json["alpha"] = layer.alpha;
    if (layer.activation != Activation::kNone) json["activation"] = Name(layer.activation);
    if (layer.normalize) json["normalize"] = true;
  }
  return root.dump(-1, ' ', false, Json::error_handler_t::replace);
}

absl::StatusOr<ModelSignature> Model::Signature(std::span<const TensorEntry> tensors) const {
  if (layers.empty() || layers.size() > kMaxLayers) {
    return Invalid("list has ", layers.size(), " layers, and must have 1 to ", kMaxLayers);
  }
  ModelSignature signature{};
  std::optional<DType> type;
  for (size_t i = 0; i < layers.size(); ++i) {
    const ModelLayer& layer = layers[i];
    const std::string where = absl::StrCat("layers[", i, "]");
    ABSL_ASSIGN_OR_RETURN(const TensorEntry* weight, Use(tensors, layer.weight, where, type));
    const std::string has =
        absl::StrCat(where, " has the weight ", Quote(layer.weight), " of shape ", FormatShape(weight->shape));
    if (weight->shape.size() != 2 || std::ranges::max(weight->shape) > kMaxDimension) {
      return Invalid(has, ", which is not a matrix with sides of at most ", kMaxDimension);
    }
    const int64_t takes = weight->shape[layer.transpose ? 1 : 0];
    const int64_t gives = weight->shape[layer.transpose ? 0 : 1];
    if (i == 0) signature.input_cols = takes;
    if (i > 0 && takes != signature.output_cols) {
      const char* hint = layer.transpose ? "; without transpose it would fit" : "; with transpose it would fit";
      return Invalid(has, ", which takes ", takes, " columns, but the layer before gives ", signature.output_cols,
                     gives == signature.output_cols ? hint : "");
    }
    signature.output_cols = gives;
    if (!std::isfinite(layer.alpha)) return Invalid(where, " has the alpha ", layer.alpha);
    if (!layer.bias) continue;
    ABSL_ASSIGN_OR_RETURN(const TensorEntry* bias, Use(tensors, *layer.bias, where, type));
    if (bias->shape != Shape{gives} && bias->shape != Shape{1, gives} && bias->shape != Shape{gives, 1}) {
      return Invalid(has, ", which gives ", gives, " columns, but its bias ", Quote(*layer.bias), " has the shape ",
                     FormatShape(bias->shape));
    }
  }
  if (top_k < 0 || std::min(top_k, signature.output_cols) > kMaxTopK) {
    return Invalid("top_k is ", top_k, ", and must be from 0 to ", kMaxTopK);
  }
  signature.type = type.value_or(DType::kF32);
  return signature;
}

}  // namespace gemmserve
