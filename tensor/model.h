// A safetensors file as layers that feed each other. gemm.proto describes the metadata, under Model.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tensor/activation.h"
#include "tensor/safetensors.h"

namespace gemmserve {

inline constexpr std::string_view kModelKey = "gemmserve.model";
// For requests as for models.
inline constexpr int kMaxLayers = 64;
inline constexpr int64_t kMaxTopK = 1 << 20;

struct ModelLayer {
  std::string weight;  // Names of the file's tensors.
  std::optional<std::string> bias;
  bool transpose = false;
  double alpha = 1;
  Activation activation = Activation::kNone;
  bool normalize = false;
};

// What a model takes and gives.
struct ModelSignature {
  int64_t input_cols;
  int64_t output_cols;  // Before any top-k.
  DType type;           // The narrowest that holds the values of every weight and bias.
};

// Errors are FAILED_PRECONDITION, and name the layer at fault.
struct Model {
  std::vector<ModelLayer> layers;
  int64_t top_k = 0;

  // What the metadata lists, or else X * W if the file's one tensor is a matrix W that can be multiplied.
  static absl::StatusOr<std::optional<Model>> Of(const SafetensorsHeader& header);

  // To and from the value of kModelKey.
  static absl::StatusOr<Model> Parse(std::string_view json);
  std::string ToJson() const;

  // Checks that the layers name tensors, which are in the order of their names, and that their shapes chain.
  absl::StatusOr<ModelSignature> Signature(std::span<const TensorEntry> tensors) const;
};

}  // namespace gemmserve
