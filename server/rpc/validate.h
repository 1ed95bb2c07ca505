// Checks a MultiplyRequest, and works out its job. Touches no payload.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "proto/wire.h"
#include "server/batch/job.h"

namespace gemmserve {

// The path of a layer or of one of its fields, which is spelled out only for an error.
struct LayerField {
  int layer;
  std::string_view within;

  std::string operator()(std::string_view rest = "") const { return absl::StrCat("layers[", layer, "]", within, rest); }
};

// What can be checked before operands are looked up: that there is an A, a model or layers that each have a B, and no
// unknown field.
absl::Status ValidateStructure(const v1::MultiplyRequest& request);

// Sets all of `layer` but its types, B and bias.
absl::Status DecodeOptions(const v1::Layer& sent, LayerField field, JobLayer& layer);

// Narrows `operand` to the range that `source` asks for, if any.
absl::Status SelectRange(const v1::Operand& source, LayerField field, JobOperand& operand);

// Checks that the job's layers fit A and each other. Sets their types, the priority, and the layouts of A and D.
absl::Status ValidateOperation(const v1::MultiplyRequest& request, int64_t top_k, Job& job);

// Whether `precision` allows operands to be rounded.
absl::StatusOr<bool> IsFast(v1::Precision precision);

inline ConstStack TransposedIf(bool transpose, ConstStack stack) {
  if (transpose) stack.first = stack.first.Transposed();
  return stack;
}

}  // namespace gemmserve
