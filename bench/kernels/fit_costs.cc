// Fits the constants of kernels/cost_model.h to what `kernel_bench --tilings` printed. Needs no GPU.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>
#include <random>
#include <regex>
#include <span>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "bench/kernels/work.h"
#include "kernels/cost.h"

namespace gemmserve::bench {
namespace {

// Only the unit of the constants depends on it.
constexpr double kClocksPerMicrosecond = 1800;

struct Timings {
  std::string name;
  kernels::Device device;
  kernels::Problem problem;
  std::vector<kernels::Tiling> tilings;
  std::vector<double> microseconds;
};

// Lines for tilings that no longer exist are left out.
void Read(const std::string& path, std::vector<Timings>& all) {
  const std::regex device_line(R"(device,(\d),(\d+),(\d+),(\d+),(\d+))");
  const std::regex tiling_line(R"re(([^,]+),"(.+)",([\d.]+),.+)re");
  std::ifstream file(path);
  kernels::Device device;
  std::smatch parts;
  for (std::string line; std::getline(file, line);) {
    if (std::regex_match(line, parts, device_line)) {
      device = {.family = static_cast<kernels::Family>(std::stoi(parts[1])),
                .sm_count = std::stoi(parts[2]),
                .shared_bytes = std::stoi(parts[3]),
                .l2_bytes = std::stol(parts[4]),
                .memory_bytes_per_clock = std::stod(parts[5])};
    }
    const std::optional<Work> work = std::regex_match(line, parts, tiling_line) ? Work::Parse(parts[1]) : std::nullopt;
    if (!work) continue;
    QCHECK_GT(device.sm_count, 0) << path << " does not begin with its device";
    const kernels::Problem problem{.a = {Layout::Of(work->type, work->rows[0], work->k, work->a)},
                                   .b = {{work->type, static_cast<int>(work->n), static_cast<int>(work->k)}},
                                   .d = {Layout::Of(work->output, work->rows[0], work->n, work->d)}};
    const std::vector<kernels::Tiling> tilings = kernels::Tilings(device, {&problem, 1});
    const auto tiling = std::ranges::find(tilings, parts[2].str(), kernels::Describe);
    if (tiling == tilings.end()) continue;
    if (all.empty() || all.back().name != parts[1]) all.push_back({parts[1], device, problem});
    all.back().tilings.push_back(*tiling);
    all.back().microseconds.push_back(std::stod(parts[3]));
  }
}

struct Fit {
  double loss = 0;
  double regret = 0;  // The mean logarithm of the chosen tiling's time over the best one's.
};

// The loss is the regret of a choice that hesitates between close estimates, and the error of the good tilings'
// estimates.
Fit Judge(std::span<const Timings> all, const kernels::CostModel& model, bool prints_poor_choices = false) {
  Fit fit;
  std::vector<double> estimates;
  for (const Timings& one : all) {
    estimates.clear();
    for (const kernels::Tiling& tiling : one.tilings) {
      estimates.push_back(kernels::EstimateClocks(one.device, tiling, {&one.problem, 1}, model) /
                          kClocksPerMicrosecond);
    }
    const auto chosen = std::ranges::min_element(estimates);
    const double best = std::ranges::min(one.microseconds);
    double chances = 0;
    double regret = 0;
    double weights = 0;
    double error = 0;
    for (size_t i = 0; i < estimates.size(); ++i) {
      const double chance = std::pow(*chosen / estimates[i], 32);
      const double lost = std::log(one.microseconds[i] / best);
      const double weight = std::pow(best / one.microseconds[i], 2);
      chances += chance;
      regret += chance * (lost + 2 * lost * lost);
      weights += weight;
      error += weight * std::pow(std::log(estimates[i] / one.microseconds[i]), 2);
    }
    fit.loss += (regret / chances + 0.7 * error / weights) / static_cast<double>(all.size());
    const double taken = one.microseconds[chosen - estimates.begin()];
    fit.regret += std::log(taken / best) / static_cast<double>(all.size());
    if (prints_poor_choices && taken > 1.2 * best) {
      absl::PrintF("%s: %.1f us with %s; %.1f with %s\n", one.name, taken,
                   Describe(one.tilings[chosen - estimates.begin()]), best,
                   Describe(one.tilings[std::ranges::min_element(one.microseconds) - one.microseconds.begin()]));
    }
  }
  return fit;
}

std::map<std::string, std::span<double>> GroupsOf(kernels::CostModel& model) {
  auto of = [](auto& costs) { return std::span(reinterpret_cast<double*>(&costs), sizeof costs / sizeof(double)); };
  return {{"wgmma", of(model.wgmma)},
          {"wgmma_f32", of(model.wgmma_f32)},
          {"mma", of(model.mma)},
          {"any_layout", of(model.any_layout)},
          {"any_layout_f32", of(model.any_layout_f32)},
          {"shared", of(model.shared)},
          {"reduce", of(model.reduce)},
          {"shallow", of(model.shallow)},
          {"dot", of(model.dot)},
          {"short_dot", of(model.short_dot)},
          {"few_rows", of(model.few_rows)},
          {"few_rows_f32", of(model.few_rows_f32)}};
}

int Main(int argc, char** argv) {
  kernels::CostModel model = kernels::kFittedCosts;
  const auto groups = GroupsOf(model);
  CLI::App app("Says how well the planner chooses among timed tilings, and fits groups of its constants to them.");
  std::vector<std::string> files;
  std::vector<std::string> fitted;
  int steps = 20000;
  app.add_option("files", files, "What `kernel_bench --tilings` printed.")->required()->check(CLI::ExistingFile);
  app.add_option("--fit", fitted, "Members of CostModel.")->delimiter(',')->check(CLI::IsMember(groups));
  app.add_option("--steps", steps, "How many random changes to try.")->capture_default_str();
  CLI11_PARSE(app, argc, argv);

  std::vector<Timings> all;
  for (const std::string& file : files) Read(file, all);
  QCHECK(!all.empty()) << "the files have no timings of present tilings";
  Fit fit = Judge(all, model, fitted.empty());
  absl::PrintF("%d shapes: the choice takes %.3f times as long as the best\n", all.size(), std::exp(fit.regret));
  if (fitted.empty()) return 0;

  std::mt19937 random(steps);
  for (int step = 0; step < steps; ++step) {
    const kernels::CostModel before = model;
    for (int changes = 1 + step % 2; changes > 0; --changes) {
      const std::span<double> group = groups.at(fitted[random() % fitted.size()]);
      group[random() % group.size()] *= std::lognormal_distribution<>(0, step % 3 == 0 ? 0.4 : 0.08)(random);
    }
    if (const Fit tried = Judge(all, model); tried.loss < fit.loss) {
      fit = tried;
    } else {
      model = before;
    }
  }
  absl::PrintF("and %.3f times with\n", std::exp(fit.regret));
  auto rounded = [](std::string* out, double value) {
    absl::StrAppendFormat(out, "%g", value < 0.005 ? 0 : std::stod(absl::StrFormat("%.2g", value)));
  };
  for (const std::string& name : fitted) {
    absl::PrintF("    .%s = {%s},\n", name, absl::StrJoin(groups.at(name), ", ", rounded));
  }
  return 0;
}

}  // namespace
}  // namespace gemmserve::bench

int main(int argc, char** argv) { return gemmserve::bench::Main(argc, argv); }
