#include "kernels/copy.h"

#include "tests/kernels/fixture.h"

namespace gemmserve::testing {
namespace {

using CopyTest = KernelTest;

TEST_P(CopyTest, RoundTripsThroughPinnedMemoryAtEverySizeAndAlignment) {
  const kernels::PinnedMemory pinned = *kernels::AllocatePinned(64 << 20);
  std::vector<Case> cases;
  for (const Storage storage : {Storage(), kOddRows, kColumns, kOddColumns}) {
    for (const auto& [rows, cols] : {std::pair{0, 5}, {1, 1}, {1, 4096}, {77, 1}, {300, 1024}, {50000, 3}}) {
      for (const DType type : {DType::kF16, DType::kF64}) {
        cases.emplace_back(device_,
                           Spec{.type = type, .m = rows, .n = cols, .k = 0, .c = storage, .d = storage, .beta = 1});
      }
    }
  }
  std::vector<kernels::Copy> out;
  std::vector<kernels::Copy> back;
  std::byte* next = pinned.get();
  for (const Case& one : cases) {
    const View host{Layout::Of(one.spec.type, one.spec.m, one.spec.n, one.spec.c.order), next};
    next += RoundUp(host.span_bytes(), 16);
    out.push_back({one.c.view(), host});
    back.push_back({host, one.d.view()});
  }
  ASSERT_EQ(kernels::CopyMatrices(device_, out, nullptr), absl::OkStatus());
  ASSERT_EQ(kernels::CopyMatrices(device_, back, nullptr), absl::OkStatus());
  for (const Case& one : cases) EXPECT_TRUE(one.IsRight());
}

INSTANTIATE_FOR_EACH_GPU(CopyTest);

}  // namespace
}  // namespace gemmserve::testing
