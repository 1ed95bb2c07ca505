// The kinds of fault that GEMM libraries have shipped.
#include <cmath>

#include "tests/kernels/fixture.h"

namespace gemmserve::testing {
namespace {

using EdgesTest = KernelTest;

TEST_P(EdgesTest, ZeroDepthLeavesBetaTimesC) {
  for (const DType type : kDTypes) {
    for (const double beta : {0, 2}) {
      ExpectRightUnderEveryTiling(Case(device_, {.type = type, .m = 70, .n = 90, .k = 0, .beta = beta}));
    }
  }
}

TEST_P(EdgesTest, EmptyProblemsFirstLastAndAmidMoreThanOneLaunchHolds) {
  std::vector<Case> cases;
  for (int i = 0; i <= 300; ++i) {
    cases.emplace_back(device_, Spec{.type = i % 50 == 1 ? DType::kF32 : DType::kF16,
                                     .m = i % 20,
                                     .n = i % 23 * 7,
                                     .k = i % 17 * 19,
                                     .seed = static_cast<uint64_t>(i)});
  }
  std::vector<kernels::Problem> problems;
  for (const Case& one : cases) problems.push_back(one.problem());
  Launch(problems);
  for (const Case& one : cases) ASSERT_TRUE(one.IsRight());
}

TEST_P(EdgesTest, TheTailOfASplitCounts) {
  for (const DType type : kDTypes) {
    for (const int k : {2049, 70001}) {
      ExpectRightUnderEveryTiling(
          Case(device_, {.type = type, .m = 19, .n = 21, .k = k, .output = SumType(type), .a = kOddRows, .beta = 1}));
    }
  }
}

TEST_P(EdgesTest, PartialSumsBeyondF16Cancel) {
  Case one(device_, {DType::kF16, 2, 2, 4096});
  for (const auto& [k, sign] : {std::pair{0, 1}, {4095, -1}}) {
    one.a.Set(0, k, 1000 * sign);
    one.b.Set(k, 0, 1000);
  }
  one.Repack(device_);
  ExpectRightUnderEveryTiling(one);
  EXPECT_LT(std::abs(one.d.Get(0, 0)), 2000);
}

TEST_P(EdgesTest, InfinityAndNanReachOnlyTheirRowsAndColumns) {
  for (const DType type : kDTypes) {
    for (const int m : {7, 70}) {
      Case one(device_, {type, m, 130, 200});
      one.a.Set(3, 199, INFINITY);
      one.a.Set(m - 1, 0, NAN);
      one.b.Set(100, 129, -INFINITY);
      one.Repack(device_);
      ExpectRightUnderEveryTiling(one);
    }
  }
}

TEST_P(EdgesTest, DMayBeC) {
  const Case one(device_, {.type = DType::kF32, .m = 150, .n = 150, .k = 150, .beta = 2});
  Launch(one);
  ASSERT_TRUE(one.IsRight());
  kernels::Problem in_place = one.problem();
  in_place.d = one.c.view();
  Launch({&in_place, 1});
  EXPECT_EQ(CountDifferences(one.c.view(), one.d.view()), 0);
}

TEST_P(EdgesTest, F32IsRightOverItsWholeRange) {
  for (const auto& [m, k] : {std::pair{40, 2}, {40, 300}, {40, 4100}, {10, 300}, {10, 4100}}) {
    Case one(device_, {DType::kF32, m, 70, k, Fill::kNormal});
    Launch(one);
    const DeviceMatrix before(one.d.view().layout());
    ASSERT_EQ(cudaMemcpy(before.view().data, one.d.view().data, before.view().span_bytes(), cudaMemcpyDefault),
              cudaSuccess);
    for (int i = 0; i < k; ++i) {
      const bool last = i == k - 1;
      one.a.Set(0, i, i == 0 ? 1e20 : last ? 1e-20 : 0);
      one.b.Set(i, 0, i == 0 ? 1e-20 : last ? 1e20 : 0);
      one.a.Set(1, i, i == 0 ? INFINITY : 0);
      one.b.Set(i, 1, i == 0 ? 1 : 0);
      one.a.Set(2, i, 1e-42 * (i % 7));                   // Subnormal.
      one.a.Set(3, i, 1.2345678e-29 * (1 + i % 3));       // Tiny, but narrow in range.
      one.b.Set(i, 2, 3.4567891e15 * (1 + i % 5));        // Huge, but narrow in range.
      one.a.Set(4, i, std::ldexp(1.2345678, -(i % 30)));  // The widest range that is split.
      one.b.Set(i, 3, i % 30 == 29 ? 1.7654321 : 0);
      one.b.Set(i, 4, i % 2 == 0 ? 1e-12 : 1);  // Many outliers.
      one.a.Set(5, i, 0);
    }
    one.Repack(device_);
    ExpectRightUnderEveryTiling(one);
    EXPECT_NEAR(one.d.Get(0, 0), 2, 0x1p-21);
    EXPECT_EQ(one.d.Get(1, 1), INFINITY);
    EXPECT_EQ(CountDifferences(one.d.view().Rows(6, m - 6).Cols(5, 65), before.view().Rows(6, m - 6).Cols(5, 65)), 0);
  }
}

TEST_P(EdgesTest, ALoneTinyF32WeightCounts) {
  for (const int k : {300, 4100}) {
    Case one(device_, {DType::kF32, 3, 9, k, Fill::kNormal});
    for (int i = 0; i < k; ++i) {
      one.a.Set(0, i, i == k - 7 ? 3 : 0);
      one.a.Set(1, i, i == k - 7 ? INFINITY : 1);
    }
    one.b.Set(k - 7, 2, 1.25e-20);
    one.Repack(device_);
    ExpectRightUnderEveryTiling(one);
    EXPECT_EQ(one.d.Get(0, 2), 3 * 1.25e-20F);
    EXPECT_EQ(one.d.Get(1, 2), INFINITY);
  }
}

TEST_P(EdgesTest, F32NearItsLargestValueDoesNotOverflowOnTheWay) {
  Case one(device_, {DType::kF32, 1, 1, 200});
  for (int i = 0; i < 200; ++i) {
    one.a.Set(0, i, 0x1.fffffep127);
    one.b.Set(i, 0, 0x1p-90);
  }
  one.Repack(device_);
  Launch(one);
  EXPECT_NEAR(one.d.Get(0, 0) / (200 * 0x1p38), 1, 1e-6);
}

INSTANTIATE_FOR_EACH_GPU(EdgesTest);

}  // namespace
}  // namespace gemmserve::testing
