// Takes a product through its layers on the CPU, converting its operands and its results.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "server/engine/cpu_threads.h"
#include "server/engine/engine.h"
#include "tensor/array.h"

namespace gemmserve {

// Matrices in the type of the sums. BLAS reads either order, so they keep theirs.
class CpuWeights : public Weights {
 public:
  static absl::StatusOr<std::unique_ptr<CpuWeights>> Of(const ConstStack& b, DType type, CpuThreads& threads);

  ConstView operator[](int64_t index) const { return stack_[index]; }

 private:
  Array memory_;
  Stack stack_;
};

// Adds the time that it takes to `seconds`.
absl::Status RunOnCpu(const Product& product, CpuThreads& threads, StageSeconds& seconds);

}  // namespace gemmserve
