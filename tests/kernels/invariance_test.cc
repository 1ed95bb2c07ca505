// A row's bits depend on that row and on B alone.
#include <cmath>

#include "tests/kernels/fixture.h"

namespace gemmserve::testing {
namespace {

using InvarianceTest = KernelTest;

// Sums are shown unrounded where the type allows it, so that the last bit counts.
Spec Unrounded(DType type, int64_t m, int64_t n, int64_t k) {
  return {.type = type, .m = m, .n = n, .k = k, .fill = Fill::kNormal, .output = SumType(type), .alpha = 0.3};
}

TEST_P(InvarianceTest, EveryTilingAndHeightGivesTheSameBits) {
  for (const DType type : kDTypes) {
    for (const auto& [n, k] :
         {std::pair{300, 1000}, {40, 4100}, {50, 100}, {50, 7}, {1, 100}, {1, 9000}, {6, 5000}, {7, 200}}) {
      const Case whole(device_, Unrounded(type, 700, n, k));
      // A subnormal, and a row that f32 must take to the full-range path.
      whole.a.Set(5, 1, type == DType::kF16 ? 0x1p-20 : 0x1p-130);
      Launch(whole);
      ASSERT_TRUE(whole.IsRight());
      for (const int rows : {1, 3, 16, 17, 65, 129, 695}) {
        const DeviceMatrix d(Layout::Of(SumType(type), rows, n));
        kernels::Problem problem = whole.problem();
        problem.a = problem.a.Rows(5, rows);
        problem.d = d.view();
        for (const kernels::Tiling& tiling : kernels::Tilings(device_, {&problem, 1})) {
          d.Poison();
          Launch({.steps = {{{problem}, tiling}}});
          ASSERT_EQ(CountDifferences(d.view(), whole.d.view().Rows(5, rows)), 0)
              << Name(type) << " " << rows << "x" << n << "x" << k << " " << Describe(tiling);
        }
      }
    }
  }
}

TEST_P(InvarianceTest, LayoutsAndNeighboursChangeNothing) {
  for (size_t i = 0; i < 3 * kDTypes.size(); ++i) {
    const DType type = kDTypes[i / 3];
    Spec spec = Unrounded(type, 37, i % 3 == 1 ? 1 : 200, i % 3 == 2 ? 6 : 777);
    spec.output = type;
    const Case alone(device_, spec);
    Launch(alone);
    spec.a = spec.b = spec.d = kOddColumns;
    const Case grouped(device_, spec);
    const Case neighbour(device_, Unrounded(type, 9, 90, 300));
    neighbour.a.Poison();
    Launch(std::vector{neighbour.problem(), grouped.problem()});
    EXPECT_EQ(CountDifferences(alone.d.view(), grouped.d.view()), 0) << Name(type);
    EXPECT_TRUE(grouped.IsRight());
    EXPECT_TRUE(std::isnan(neighbour.d.Get(8, 89)));
  }
}

// A missing fence or a stage released too early shows only once in a while.
TEST_P(InvarianceTest, ThousandsOfRepeatsOnTwoStreamsAgree) {
  constexpr int kRounds = 40;
  constexpr int kSlots = 32;
  const std::array streams = {*kernels::MakeStream(), *kernels::MakeStream()};
  for (const Spec& spec : {Spec{DType::kF16, 1500, 1600, 600, Fill::kNormal}, Unrounded(DType::kF32, 200, 300, 500),
                           Unrounded(DType::kBF16, 7, 30, 5001)}) {
    const Case first(device_, spec);
    Launch(first);
    ASSERT_TRUE(first.IsRight());
    std::vector<DeviceMatrix> results;
    std::vector<kernels::Plan> plans;
    for (int slot = 0; slot < kSlots; ++slot) {
      kernels::Problem problem = first.problem();
      problem.d = results.emplace_back(first.d.view().layout()).view();
      plans.push_back(kernels::MakePlan(device_, {&problem, 1}));
    }
    const std::array workspaces = {AllocatePoisoned(plans[0].workspace_bytes()),
                                   AllocatePoisoned(plans[0].workspace_bytes())};
    for (int round = 0; round < kRounds; ++round) {
      for (const DeviceMatrix& result : results) result.Poison();
      ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
      for (int slot = 0; slot < kSlots; ++slot) {
        ASSERT_EQ(kernels::Launch(device_, plans[slot], workspaces[slot % 2].get(), streams[slot % 2].get()),
                  absl::OkStatus());
      }
      for (const DeviceMatrix& result : results) ASSERT_EQ(CountDifferences(result.view(), first.d.view()), 0);
    }
  }
}

INSTANTIATE_FOR_EACH_GPU(InvarianceTest);

}  // namespace
}  // namespace gemmserve::testing
