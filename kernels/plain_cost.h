// The cost model of the kernels that multiply on the CUDA cores.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/problem.h"
#include "kernels/tiling.h"

namespace gemmserve::kernels {

// As EstimateClocks, for a shallow or a dot tiling.
double EstimatePlainClocks(const Device& device, const Tiling& tiling, std::span<const Problem> group);

// The larger of two times, or somewhat more where they are close.
inline double Overlapped(double first, double second) {
  return std::sqrt(std::sqrt(first * first * first * first + second * second * second * second));
}

// Planning is on the path of every batch, so a few problems stand for a large group. Calls `add(problem, weight)`.
void ForSamples(std::span<const Problem> group, auto add) {
  const size_t samples = std::min<size_t>(group.size(), 4);
  for (size_t i = 0; i < samples; ++i) {
    add(group[i * group.size() / samples], static_cast<double>(group.size()) / static_cast<double>(samples));
  }
}

}  // namespace gemmserve::kernels
