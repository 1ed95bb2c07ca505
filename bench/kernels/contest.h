// One piece of work, done by gemmserve's kernels and by cuBLAS, timed and checked.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bench/kernels/timer.h"
#include "kernels/problem.h"

namespace gemmserve::bench {

struct Work {
  DType type;
  std::vector<int64_t> rows;  // M. Several make that many products, each with its own weights.
  int64_t n;
  int64_t k;
  DType output = type;
  Order a = Order::kRowMajor;
  Order b = Order::kRowMajor;
  Order d = Order::kRowMajor;

  // Such as "81 x 6149 x 1 f16 rrc". Parse reads that form, for one product whose result has its type.
  std::string Describe() const;
  static std::optional<Work> Parse(const std::string& text);
  double flops() const;
};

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

// Prints the measured and estimated time of each tiling, as CSV. For calibrating kernels/cost.cc.
void SweepTilings(const kernels::Device& device, const Timer& timer, const Work& work);

}  // namespace gemmserve::bench
