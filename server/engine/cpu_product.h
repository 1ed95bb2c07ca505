// The CPU engine's arithmetic, on OpenBLAS.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "server/engine/engine.h"
#include "tensor/array.h"

namespace gemmserve {

// Matrices in the type of the sums. BLAS reads either order, so they keep theirs.
class CpuWeights : public Weights {
 public:
  static absl::StatusOr<std::unique_ptr<CpuWeights>> Of(const ConstStack& b, DType type);

  ConstView operator[](int64_t index) const { return stack_[index]; }

 private:
  Array memory_;
  Stack stack_;
};

// Adds the time that it takes to `seconds`.
absl::Status RunOnCpu(const Product& product, StageSeconds& seconds);

}  // namespace gemmserve
