// Timers that are cheap to set and seldom expire. Their time passes only in Advance, so a process that was suspended
// does not find them all expired.
#pragma once

#include <atomic>
#include <cstdint>
#include <limits>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace gemmserve {

// Thread-safe. It must outlive its timers.
class Watchdog {
 public:
  class Timer {
   public:
    // `expired` must not make or destroy a timer. It never runs once the destructor has returned.
    Timer(Watchdog& watchdog, absl::AnyInvocable<void()> expired);
    ~Timer();

    void Set(absl::Duration time) { left_.store(absl::ToInt64Milliseconds(time), std::memory_order_relaxed); }
    void Clear() { left_.store(kCleared, std::memory_order_relaxed); }

   private:
    friend class Watchdog;
    static constexpr int64_t kCleared = std::numeric_limits<int64_t>::max();

    Watchdog& watchdog_;
    absl::AnyInvocable<void()> expired_;
    std::atomic<int64_t> left_ = kCleared;  // Milliseconds.
  };

  // Clears the timers that have had all their time by the call before this one, and runs their functions.
  void Advance(absl::Duration elapsed);

 private:
  absl::Mutex mutex_;
  absl::flat_hash_set<Timer*> timers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gemmserve
