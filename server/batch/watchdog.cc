#include "server/batch/watchdog.h"

#include <utility>

namespace gemmserve {

Watchdog::Timer::Timer(Watchdog& watchdog, absl::AnyInvocable<void()> expired)
    : watchdog_(watchdog), expired_(std::move(expired)) {
  const absl::MutexLock lock(watchdog_.mutex_);
  watchdog_.timers_.insert(this);
}

Watchdog::Timer::~Timer() {
  const absl::MutexLock lock(watchdog_.mutex_);
  watchdog_.timers_.erase(this);
}

void Watchdog::Advance(absl::Duration elapsed) {
  const absl::MutexLock lock(mutex_);
  for (Timer* timer : timers_) {
    int64_t left = timer->left_;
    if (left == Timer::kCleared) continue;
    const int64_t next = left <= 0 ? Timer::kCleared : left - absl::ToInt64Milliseconds(elapsed);
    // If this fails, the owner has just set or cleared it.
    if (timer->left_.compare_exchange_strong(left, next) && next == Timer::kCleared) timer->expired_();
  }
}

}  // namespace gemmserve
