// How many clocks a tiling takes, roughly. Only the order among the tilings of one group matters.
#pragma once

#include <span>

#include "kernels/cost_model.h"
#include "kernels/problem.h"
#include "kernels/tiling.h"

namespace gemmserve::kernels {

double EstimateClocks(const Device& device, const Tiling& tiling, std::span<const Problem> group,
                      const CostModel& model = kFittedCosts);

// Its parts for the shallow and dot kernels, and for the few-rows kernel.
double EstimatePlainClocks(const Device& device, const Tiling& tiling, std::span<const Problem> group,
                           const PlainCosts& costs);
double EstimateFewRowsClocks(const Device& device, const Tiling& tiling, std::span<const Problem> group,
                             const FewRowsCosts& costs);

}  // namespace gemmserve::kernels
