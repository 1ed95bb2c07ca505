#include "server/batch/watchdog.h"

#include <gtest/gtest.h>

#include <thread>
#include <vector>

namespace gemmserve {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(10);

TEST(WatchdogTest, ATimerExpiresOnceAndNeverEarly) {
  Watchdog watchdog;
  int expired = 0;
  Watchdog::Timer timer(watchdog, [&] { ++expired; });
  auto advance = [&](int ticks) {
    for (int i = 0; i < ticks; ++i) watchdog.Advance(kTick);
    return expired;
  };
  EXPECT_EQ(advance(9), 0);
  // The first tick may come just after the timer is set.
  timer.Set(3 * kTick);
  EXPECT_EQ(advance(3), 0);
  timer.Set(3 * kTick);
  EXPECT_EQ(advance(3), 0);
  EXPECT_EQ(advance(1), 1);
  EXPECT_EQ(advance(9), 1);
  timer.Set(kTick);
  timer.Clear();
  EXPECT_EQ(advance(9), 1);
}

TEST(WatchdogTest, NothingRunsOnceItsTimerIsGone) {
  Watchdog watchdog;
  const std::jthread ticker([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) watchdog.Advance(kTick);
  });
  std::vector<std::jthread> owners(3);
  for (std::jthread& owner : owners) {
    owner = std::jthread([&] {
      for (int i = 0; i < 2000; ++i) {
        bool alive = true;
        Watchdog::Timer(watchdog, [&alive] { EXPECT_TRUE(alive); }).Set(absl::ZeroDuration());
        alive = false;
      }
    });
  }
}

}  // namespace
}  // namespace gemmserve
