// The cost model of the kernels that multiply on the CUDA cores.
#pragma once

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

}  // namespace gemmserve::kernels
