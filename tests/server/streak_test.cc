#include "server/rpc/streak.h"

#include <gtest/gtest.h>

namespace gemmserve {
namespace {

absl::Time At(double pauses) { return absl::UnixEpoch() + pauses * Streak::kLongestPause; }

TEST(StreakTest, BeginsWithTheSecondOfTwoCallsInARowAndEndsAfterAPause) {
  Streak streak;
  streak.NoteBeginning(1, At(0));
  streak.NoteEnd(At(5));
  EXPECT_FALSE(streak.ExpectsMore(1, At(5)));
  streak.NoteBeginning(2, At(5.5));
  EXPECT_TRUE(streak.ExpectsMore(2, At(6)));
  EXPECT_FALSE(streak.ExpectsMore(2, At(7)));
  streak.NoteEnd(At(8));
  EXPECT_TRUE(streak.ExpectsMore(2, At(8.5)));
  EXPECT_FALSE(streak.ExpectsMore(2, At(9)));
}

TEST(StreakTest, CallsWithPausesBetweenThemCostNoPolling) {
  Streak streak;
  for (int call = 1; call < 5; ++call) {
    streak.NoteBeginning(call, At(2 * call));
    streak.NoteEnd(At(2 * call + 0.5));
    EXPECT_FALSE(streak.ExpectsMore(call, At(2 * call + 0.5)));
  }
}

TEST(StreakTest, AnotherThreadsCallEndsIt) {
  Streak streak;
  for (const int call : {1, 2}) streak.NoteBeginning(call, At(0));
  EXPECT_TRUE(streak.ExpectsMore(2, At(0)));
  EXPECT_FALSE(streak.ExpectsMore(3, At(0)));
  streak.NoteBeginning(4, At(0));
  EXPECT_FALSE(streak.ExpectsMore(4, At(0)));
}

}  // namespace
}  // namespace gemmserve
