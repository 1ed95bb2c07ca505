// The planner and the index arithmetic, without a GPU.
#include "kernels/plan.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <set>

#include "kernels/summation.h"
#include "kernels/task.h"

namespace gemmserve::kernels {
namespace {

constexpr Device kH100{Family::kSm90, true, 132, 232448, 50 << 20, 1690};
constexpr Device kA100{Family::kSm80, false, 108, 166912, 40 << 20, 1440};
constexpr Device kL4{Family::kSm80, false, 58, 101376, 48 << 20, 147};

Problem Shaped(DType type, int m, int n, int k, Order a_order = Order::kRowMajor) {
  return {.a = {Layout::Of(type, m, k, a_order)}, .b = {{type, n, k}}, .d = {Layout::Of(type, m, n)}};
}

Tiling Chosen(const Device& device, const Problem& problem) {
  return MakePlan(device, {&problem, 1}).steps.at(0).tiling;
}

TEST(PlanTest, EveryProblemGetsATilingThatFitsItsDevice) {
  std::mt19937 random(7);
  auto side = [&] { return static_cast<int>(std::pow(1e5, std::uniform_real_distribution<>()(random))); };
  for (int i = 0; i < 3000; ++i) {
    const Problem problem = Shaped(kDTypes[i % 4], side(), side(), side() - 1, static_cast<Order>(random() % 2));
    for (const Device& device : {kH100, kA100, kL4}) {
      const Tiling tiling = Chosen(device, problem);
      ASSERT_GT(tiling.threads, 0);
      ASSERT_LE(tiling.shared_bytes * tiling.thread_blocks_per_sm, device.shared_bytes);
      ASSERT_TRUE(device.family == Family::kSm90 || tiling.kernel != Kernel::kWgmma);
    }
  }
}

TEST(PlanTest, LargeAlignedProductsUseWideWgmmaTilesWithoutPacking) {
  const Tiling tiling = Chosen(kH100, Shaped(DType::kBF16, 6000, 5120, 3000));
  EXPECT_EQ(tiling.kernel, Kernel::kWgmma);
  EXPECT_GE(tiling.rows * tiling.cols, 128 * 192);
  EXPECT_FALSE(tiling.packs_a);
  EXPECT_TRUE(tiling.tma_store);
}

TEST(PlanTest, FewRowsSpreadTheWeightsOverMostSms) {
  const Tiling tiling = Chosen(kH100, Shaped(DType::kF16, 3, 5000, 5000));
  EXPECT_GE(5000 / tiling.cols, kH100.sm_count / 2);
}

TEST(PlanTest, SmallProblemsShareLaunchesAndLargeOnesDoNot) {
  std::vector<Problem> problems;
  for (int i = 0; i < 200; ++i) problems.push_back(Shaped(DType::kF16, 1 + i % 30, 100 + i, 300 + i));
  problems.push_back(Shaped(DType::kF16, 0, 5, 5));
  problems.push_back(Shaped(DType::kF16, 4000, 4000, 4000));
  problems.push_back(Shaped(DType::kF64, 5, 5, 5));
  std::multiset<size_t> sizes;
  for (const Step& step : MakePlan(kH100, problems).steps) sizes.insert(step.problems.size());
  EXPECT_EQ(sizes, (std::multiset<size_t>{1, 1, 200 - kMaxGroup, kMaxGroup}));
}

TEST(SummationTest, SplitsCoverEveryBlockAndNoneIsEmpty) {
  for (const DType type : kDTypes) {
    for (const int n : {1, 33, 500, 5000}) {
      for (const int k : {1, 64, 2047, 2049, 100001, INT32_MAX}) {
        const PackedLayout b{type, n, k};
        const Summation summation = Summation::Of(b);
        EXPECT_GE(int64_t{summation.splits} * summation.blocks_per_split, b.blocks());
        EXPECT_LT(int64_t{summation.splits - 1} * summation.blocks_per_split, b.blocks());
      }
    }
  }
}

TEST(TaskTest, TilesCoverEachElementOfEachSplitOnce) {
  for (const int cluster : {1, 2}) {
    for (const int m : {1, 16, 17, 300, 555}) {
      const Task task{.m = m,
                      .n = 70,
                      .blocks = 5,
                      .blocks_per_split = 3,
                      .tiles_down = CeilDiv(m, 16 * cluster),
                      .tiles_across = 3};
      std::vector<int> blocks(static_cast<size_t>(m) * task.n);
      for (int unit = 0; unit < 2 * task.tiles_down * task.tiles_across * cluster; ++unit) {
        const Tile tile = task.TileAt(unit / cluster, 16, 32, cluster, unit % cluster);
        for (int i = 0; i < tile.rows * tile.cols; ++i) {
          blocks.at((tile.row + i / tile.cols) * task.n + tile.col + i % tile.cols) += tile.blocks << 4 * tile.split;
        }
      }
      EXPECT_EQ(blocks, std::vector<int>(blocks.size(), 0x23));
    }
  }
}

TEST(TaskTest, ATableFindsTheTaskOfEachUnit) {
  const Table<char, 4> table{3, {0, 2, 3, 7}, {'a', 'b', 'c'}};
  std::string found;
  for (int i = 0; i < table.units(); ++i) {
    int unit = i;
    found += table.Find(unit);
    found += std::to_string(unit);
  }
  EXPECT_EQ(found, "a0a1b0c0c1c2c3");
}

}  // namespace
}  // namespace gemmserve::kernels
