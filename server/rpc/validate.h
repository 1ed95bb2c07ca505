// Checks a MultiplyRequest, and works out its job. Touches no payload.
#pragma once

#include "absl/status/statusor.h"
#include "proto/wire.h"
#include "server/batch/job.h"

namespace gemmserve {

// What can be checked before B is looked up: that there is an A, one layer and a B, and no unknown field.
absl::Status ValidateStructure(const v1::MultiplyRequest& request);

// Sets the job's type, factors and priority, and the layouts of its matrices. `b` is that of op(B), before any range.
absl::Status ValidateOperation(const v1::MultiplyRequest& request, const ConstStack& b, Job& job);

// Whether `precision` allows operands to be rounded.
absl::StatusOr<bool> IsFast(v1::Precision precision);

inline ConstStack TransposedIf(bool transpose, ConstStack stack) {
  if (transpose) stack.first = stack.first.Transposed();
  return stack;
}

}  // namespace gemmserve
