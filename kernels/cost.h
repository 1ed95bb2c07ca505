// How long a tiling takes, roughly. Only the order among the tilings of one group matters.
#pragma once

#include <span>

#include "kernels/problem.h"
#include "kernels/tiling.h"

namespace gemmserve::kernels {

double EstimateClocks(const Device& device, const Tiling& tiling, std::span<const Problem> group);

}  // namespace gemmserve::kernels
