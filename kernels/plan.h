// Decides how problems are launched. Host code, which needs no GPU.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/problem.h"
#include "kernels/tiling.h"

namespace gemmserve::kernels {

// One launch of a GEMM kernel, with the packing before it and the adding of splits after it where they are needed.
struct Step {
  std::vector<Problem> problems;
  Tiling tiling;
};

struct Plan {
  std::vector<Step> steps;

  // The device memory that Launch needs besides the operands.
  int64_t workspace_bytes() const;
};

// Small problems share a launch whatever their shapes and weights, and large ones get their own.
Plan MakePlan(const Device& device, std::span<const Problem> problems);

// A problem's part of the workspace: the packed A, then the partial sums.
struct Scratch {
  int splits = 1;  // Those that are tiles of their own. Unless that is 1, a second launch adds them up.
  int64_t packed_a_bytes = 0;
  Layout partial_sums;

  static Scratch Of(const Problem& problem, const Tiling& tiling);
  int64_t bytes() const { return packed_a_bytes + RoundUp(partial_sums.dense_bytes(), kBlockBytes); }
};

}  // namespace gemmserve::kernels
