// Bias, activations and top-k under every tiling. tests/e2e holds their values to FP64 in more cases.
#include "kernels/layers.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "tests/kernels/fixture.h"
#include "tests/support/error_bound.h"
#include "tests/support/layer_oracle.h"

namespace gemmserve::testing {
namespace {

using enum DType;

class LayersTest : public KernelTest {
 protected:
  void LaunchLayers(std::span<const kernels::Layer> layers) const {
    std::vector<DeviceMatrix> scratch;
    auto allocate = [&](int64_t bytes) { return scratch.emplace_back(Layout::Of(kF32, 1, bytes / 4)).view().data; };
    ASSERT_EQ(kernels::LaunchLayers(device_, layers, allocate, nullptr), absl::OkStatus());
    ASSERT_EQ(kernels::Check(cudaDeviceSynchronize(), "run"), absl::OkStatus());
    for (const DeviceMatrix& memory : scratch) EXPECT_EQ(memory.CountStrayWrites(), 0);
  }

  // Calls `check` after running `problem`, which writes `d`, under each tiling.
  void UnderEveryTiling(const kernels::Problem& problem, const DeviceMatrix& d, auto check) const {
    const std::vector<kernels::Tiling> tilings = kernels::Tilings(device_, {&problem, 1});
    ASSERT_FALSE(tilings.empty());
    for (const kernels::Tiling& tiling : tilings) {
      SCOPED_TRACE(std::string(Name(problem.type())) + " " + std::to_string(problem.n()) + " " + Describe(tiling));
      d.Poison();
      Launch({.steps = {{{problem}, tiling}}});
      EXPECT_EQ(d.CountStrayWrites(), 0);
      check();
      if (HasFailure()) return;
    }
  }
};

TEST_P(LayersTest, BiasAndActivationsGiveTheSameBitsUnderEveryTiling) {
  size_t turn = 0;
  for (const DType type : kDTypes) {
    for (const auto& [m, n, k] :
         {std::tuple{150, 536, 130}, {150, 332, 70}, {150, 77, 5}, {150, 1, 300}, {150, 40, 4100}, {5, 40, 4100}}) {
      for (const DType output : {type, SumType(type)}) {
        const Case one(device_, {.type = type, .m = m, .n = n, .k = k, .output = SumType(type), .alpha = 0x1p-6});
        Launch(one);
        const DeviceMatrix bias(Layout::Of(SumType(type), 1, n), Fill::kNormal, 7);
        const DeviceMatrix first(Layout::Of(output, m, n, Order::kColumnMajor));
        kernels::Problem problem = one.problem();
        problem.bias = bias.view().data;
        problem.activation = kActivations[turn++ % kActivations.size()];
        problem.d = first.view();
        Launch(std::vector{problem});

        const std::vector<double> sums = Download(one.d.view()), biases = Download(bias.view()),
                                  values = Download(first.view());
        for (size_t i = 0; i < sums.size(); ++i) {
          const double x = sums[i] + biases[i % n];
          ASSERT_TRUE(IsWithinBound(values[i], ExactActivation(problem.activation, x), std::abs(x) + 1, 0,
                                    SumType(type), output))
              << Name(problem.activation) << " of " << x << " is not " << values[i];
        }
        const DeviceMatrix d(Layout::Of(output, m, n));
        problem.d = d.view();
        UnderEveryTiling(problem, d, [&] { EXPECT_EQ(CountDifferences(d.view(), first.view()), 0); });
      }
    }
  }
}

TEST_P(LayersTest, GroupMaximaAreThoseOfTheWholeResultUnderEveryTiling) {
  for (const DType type : kDTypes) {
    for (const int k : {7, 200}) {
      constexpr int kCols = 531, kGroups = 34;
      const Case one(device_, {.type = type,
                               .m = 140,
                               .n = kCols,
                               .k = k,
                               .fill = Fill::kNormal,
                               .output = SumType(type),
                               .alpha = -1,
                               .beta = 1});
      Launch(one);
      const std::vector<double> scores = Download(one.d.view());
      std::vector<double> expected(size_t{140} * kGroups, -INFINITY);
      for (size_t i = 0; i < scores.size(); ++i) {
        double& largest = expected[i / kCols * kGroups + i % kCols / kernels::kGroupCols];
        largest = std::max(largest, scores[i]);
      }
      const DeviceMatrix d(Layout::Of(SumType(type), 140, kGroups));
      kernels::Problem problem = one.problem();
      problem.d = d.view();
      problem.takes_maxima = true;
      UnderEveryTiling(problem, d, [&] { EXPECT_TRUE(Download(d.view()) == expected); });
    }
  }
}

// One launch has layers that keep maxima, one whose scores take several rounds of scratch memory, and a very large k.
TEST_P(LayersTest, ATopKIsThatOfTheWholeResult) {
  std::vector<Case> cases;
  std::vector<DeviceMatrix> results;
  std::vector<kernels::Layer> layers;
  for (const auto& [spec, k] :
       std::vector<std::pair<Spec, int>>{{{kF16, 300, 70001, 128}, 10},
                                         {{.type = kBF16, .m = 21, .n = 40000, .k = 77, .a = kOddColumns}, 128},
                                         {{kF32, 33, 50003, 100}, 3},
                                         {{.type = kF16, .m = 19, .n = 9000, .k = 64, .operands = kF32}, 30},
                                         {{kF64, 9, 30000, 40}, 50},
                                         {{kF32, 70, 20000, 3}, 17},
                                         {{kF16, 150, 300000, 64}, 5000}}) {
    Spec unrounded = spec;
    unrounded.fill = Fill::kNormal;
    unrounded.output = SumType(spec.type);
    Launch(cases.emplace_back(device_, unrounded));
    kernels::Layer& layer = layers.emplace_back(cases.back().problem());
    layer.product.d = results.emplace_back(Layout::Of(SumType(spec.type), spec.m, k)).view();
    layer.indices = reinterpret_cast<int64_t*>(results.emplace_back(Layout::Of(kF64, spec.m, k)).view().data);
  }
  LaunchLayers(layers);
  for (size_t i = 0; i < layers.size(); ++i) {
    const int64_t m = cases[i].spec.m;
    for (const int64_t row : {int64_t{0}, m / 2 + 1, m - 1}) {
      EXPECT_TRUE(IsTopKOfRow(layers[i], cases[i].d.view(), row)) << "layer " << i << ", row " << row;
    }
  }
  for (const DeviceMatrix& result : results) EXPECT_EQ(result.CountStrayWrites(), 0);
}

INSTANTIATE_FOR_EACH_GPU(LayersTest);

}  // namespace
}  // namespace gemmserve::testing
