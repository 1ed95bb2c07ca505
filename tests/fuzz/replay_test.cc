// The fuzz targets without the fuzzer.
#include <gtest/gtest.h>

#include <random>

#include "tests/fuzz/targets.h"

namespace gemmserve::testing {
namespace {

class ReplayTest : public ::testing::TestWithParam<FuzzTarget> {};

TEST_P(ReplayTest, SeedsAreAcceptedAndTheirMutantsBreakNoPromise) {
  std::mt19937 random(1);
  int refused = 0;
  for (const std::string& seed : GetParam().seeds) {
    EXPECT_TRUE(GetParam().run(seed)) << ::testing::PrintToString(seed);
    for (size_t i = 0; i < seed.size(); ++i) {
      std::string mutant = seed;
      mutant[i] = static_cast<char>(random());
      refused += static_cast<int>(!GetParam().run(mutant)) + static_cast<int>(!GetParam().run(seed.substr(0, i)));
    }
  }
  EXPECT_GT(refused, 0);
}

TEST_P(ReplayTest, OverlongTagsAndLengthsAreRefused) {
  using std::string_literals::operator""s;
  for (const std::string& input :
       {"\x32\x80\x80\x80\x80\x80\x80\x80\x20"s, "\x3a\x80\x80\x80\x80\x80\x00"s, "\xba\x80\x80\x80\x80\x00\x00"s}) {
    EXPECT_FALSE(GetParam().run(input)) << ::testing::PrintToString(input);
  }
}

INSTANTIATE_TEST_SUITE_P(Of, ReplayTest, ::testing::ValuesIn(FuzzTargets()),
                         [](const auto& target) { return target.param.name; });

}  // namespace
}  // namespace gemmserve::testing
