// One piece of work, done by gemmserve's kernels and by cuBLAS, timed and checked.
#pragma once

#include <cstdint>
#include <string>

#include "bench/kernels/timer.h"
#include "bench/kernels/work.h"
#include "kernels/problem.h"

namespace gemmserve::bench {

// Another way for cuBLAS to do the work, timed beside cuBLASLt on the operands as given.
enum class Extra : uint8_t {
  kNone,
  kOtherWeightOrder,  // B transposed beforehand.
  kPadded,            // Every size rounded up to a multiple of 8 beforehand.
  kGrouped,           // cublasGemmGroupedBatchedEx.
};

struct Score {
  double microseconds = 0;
  double error = 0;  // The norm of the difference from FP64, relative to the result's.
};

struct Outcome {
  Score ours;
  Score peer;
  Score extra;
  std::string tiling;
};

// Aborts if a result is wrong.
Outcome Compete(const kernels::Device& device, const Timer& timer, const Work& work, Extra extra, int rounds);

// Prints the measured and estimated time of each tiling, as CSV. For fit_costs.cc.
void SweepTilings(const kernels::Device& device, const Timer& timer, const Work& work);

}  // namespace gemmserve::bench
