#include "tests/kernels/fixture.h"

#include <algorithm>

#include "tests/support/gpu.h"

namespace gemmserve::testing {
namespace {

Layout LayoutOf(DType type, int64_t rows, int64_t cols, Storage storage) {
  const int64_t length = storage.order == Order::kRowMajor ? cols : rows;
  return Layout::Of(type, rows, cols, storage.order, storage.aligned ? RoundUp(length, 8) : (length + 2) | 1);
}

DeviceMatrix Filled(const Spec& spec, int64_t rows, int64_t cols, Storage storage, uint64_t salt) {
  return {LayoutOf(spec.operands.value_or(spec.type), rows, cols, storage), spec.fill, spec.seed * 3 + salt,
          storage.aligned ? 0 : 3};
}

}  // namespace

Case::Case(const kernels::Device& device, const Spec& spec)
    : spec(spec),
      a(Filled(spec, spec.m, spec.k, spec.a, 0)),
      b(Filled(spec, spec.k, spec.n, spec.b, 1)),
      c(Filled(spec, spec.m, spec.n, spec.c, 2)),
      d(LayoutOf(spec.output.value_or(spec.type), spec.m, spec.n, spec.d), spec.d.aligned ? 0 : 1),
      weights(device, b.view(), spec.type) {
  if (spec.beta == 0) c.Poison();
}

kernels::Problem Case::problem() const {
  return {.a = a.view(), .b = weights.packed(), .c = c.view(), .d = d.view(), .alpha = spec.alpha, .beta = spec.beta};
}

::testing::AssertionResult Case::IsRight() const {
  const Verdict verdict = Verify({a.view(), b.view(), c.view(), d.view(), spec.alpha, spec.beta, SumType(spec.type),
                                  spec.fill == Fill::kIntegers});
  const int64_t stray = d.CountStrayWrites();
  if (verdict.wrong == 0 && stray == 0) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << Name(spec.type) << " " << spec.m << "x" << spec.n << "x" << spec.k << " to "
                                       << Name(d.view().type) << ": " << stray << " stray bytes and " << verdict.wrong
                                       << " wrong elements, such as (" << verdict.row << ", " << verdict.col
                                       << "): " << verdict.actual << " for " << verdict.exact;
}

void KernelTest::SetUp() {
  RequireGpu();
  if (!MayContinue()) return;
  static const auto* const opened = new absl::StatusOr<kernels::Device>(kernels::OpenDevice(0));
  ASSERT_TRUE(opened->ok()) << opened->status();
  device_ = **opened;
  if (GetParam() == "sm90") {
    if (device_.family != kernels::Family::kSm90) GTEST_SKIP() << "needs Hopper";
    return;
  }
  device_ = device_.AsAmpere();
  if (GetParam() == "ada") device_.shared_bytes = std::min(device_.shared_bytes, 101376);
}

void KernelTest::Launch(const kernels::Plan& plan) const {
  const DeviceMatrix workspace(Layout::Of(DType::kF32, 1, plan.workspace_bytes() / 4));
  ASSERT_EQ(kernels::Launch(device_, plan, workspace.view().data, nullptr), absl::OkStatus());
  ASSERT_EQ(kernels::Check(cudaDeviceSynchronize(), "run"), absl::OkStatus());
  EXPECT_EQ(workspace.CountStrayWrites(), 0);
}

std::vector<kernels::Tiling> KernelTest::ExpectRightUnderEveryTiling(std::span<const Case> cases) const {
  std::vector<kernels::Problem> problems;
  for (const Case& one : cases) problems.push_back(one.problem());
  std::vector<kernels::Tiling> tilings = kernels::Tilings(device_, problems);
  EXPECT_FALSE(tilings.empty());
  for (const kernels::Tiling& tiling : tilings) {
    if (HasFailure()) break;
    SCOPED_TRACE(Describe(tiling));
    for (const Case& one : cases) one.d.Poison();
    Launch({.steps = {{problems, tiling}}});
    for (const Case& one : cases) EXPECT_TRUE(one.IsRight());
  }
  return tilings;
}

}  // namespace gemmserve::testing
