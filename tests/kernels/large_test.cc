// Sizes at which accuracy and index widths show.
#include <cmath>

#include "tests/kernels/fixture.h"

namespace gemmserve::testing {
namespace {

using LargeTest = KernelTest;

TEST_P(LargeTest, MoreThanTwoToThe31Elements) {
  size_t free = 0;
  size_t total = 0;
  ASSERT_EQ(cudaMemGetInfo(&free, &total), cudaSuccess);
  if (total < size_t{20} << 30) GTEST_SKIP() << "needs 20 GiB of GPU memory";
  constexpr int64_t kLong = (int64_t{1} << 31) / 500;
  for (const Spec& spec : {
           Spec{DType::kF16, kLong, 8, 520},
           Spec{.type = DType::kF16, .m = kLong, .n = 8, .k = 520, .a = kOddColumns},
           Spec{DType::kF16, 8, kLong, 520},
           Spec{DType::kF16, kLong, 520, 8},
           Spec{.type = DType::kF16, .m = kLong, .n = 520, .k = 8, .c = kColumns, .d = kOddColumns, .beta = 1},
       }) {
    const Case one(device_, spec);
    Launch(one);
    EXPECT_TRUE(one.IsRight());
  }
}

// Sequential FP32 sums of this length have a relative error of 1.1e-6, and unflushed tensor cores of 5e-6.
TEST_P(LargeTest, F32IsMoreAccurateThanPlainFp32Sums) {
  const Case one(device_, {DType::kF32, 512, 512, 4096, Fill::kNormal});
  Launch(one);
  const Verdict verdict = Verify({one.a.view(), one.b.view(), {}, one.d.view()});
  EXPECT_EQ(verdict.wrong, 0);
  EXPECT_LT(std::sqrt(verdict.squared_error / verdict.squared_norm), 4e-7);
}

INSTANTIATE_FOR_EACH_GPU(LargeTest);

}  // namespace
}  // namespace gemmserve::testing
