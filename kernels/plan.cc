#include "kernels/plan.h"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>
#include <utility>

#include "kernels/cost.h"
#include "kernels/summation.h"
#include "kernels/task.h"

namespace gemmserve::kernels {
namespace {

// Whether a problem keeps every SM busy for much longer than a launch takes.
bool FillsDevice(const Device& device, const Problem& problem) {
  constexpr double kMultiplyAddsPerSm = 128.0 * 256 * 1024;
  return 1.0 * std::max(problem.m(), 128) * std::max(problem.n(), 128) * std::max(problem.k(), 128) >=
         kMultiplyAddsPerSm * device.sm_count;
}

Step Cheapest(const Device& device, std::vector<Problem> problems) {
  Step step{.problems = std::move(problems)};
  double least = std::numeric_limits<double>::infinity();
  for (const Tiling& tiling : Tilings(device, step.problems)) {
    const double clocks = EstimateClocks(device, tiling, step.problems);
    if (clocks < least) {
      least = clocks;
      step.tiling = tiling;
    }
  }
  return step;
}

}  // namespace

Scratch Scratch::Of(const Problem& problem, const Tiling& tiling) {
  const int splits = tiling.kernel == Kernel::kFewRows ? 1 : Summation::Of(problem.b.layout).splits;
  return {
      .splits = splits,
      .packed_a_bytes = tiling.packs_a ? PackedLayout{problem.type(), problem.m(), problem.k()}.bytes_as_a() : 0,
      .partial_sums = Layout::Of(SumType(problem.type()), splits > 1 ? int64_t{splits} * problem.m() : 0, problem.n())};
}

int64_t Plan::workspace_bytes() const {
  int64_t most = 0;
  for (const Step& step : steps) {
    int64_t bytes = 0;
    for (const Problem& problem : step.problems) bytes += Scratch::Of(problem, step.tiling).bytes();
    most = std::max(most, bytes);
  }
  return most;
}

Plan MakePlan(const Device& device, std::span<const Problem> problems) {
  Plan plan;
  // One launch has one type and one kernel, and its tiles should suit all of its problems.
  std::map<std::tuple<DType, Form, bool, bool, bool>, std::vector<Problem>> groups;
  for (const Problem& problem : problems) {
    if (problem.d.empty()) continue;
    if (problems.size() == 1 || FillsDevice(device, problem)) {
      plan.steps.push_back(Cheapest(device, {problem}));
      continue;
    }
    std::vector<Problem>& group = groups[{problem.type(), problem.b.layout.form(), problem.m() > 64,
                                          problem.takes_maxima, problem.groups != nullptr}];
    group.push_back(problem);
    if (group.size() == kMaxGroup) plan.steps.push_back(Cheapest(device, std::exchange(group, {})));
  }
  for (auto& [key, group] : groups) {
    if (!group.empty()) plan.steps.push_back(Cheapest(device, std::move(group)));
  }
  return plan;
}

}  // namespace gemmserve::kernels
