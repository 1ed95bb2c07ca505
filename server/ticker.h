// Calls a function again and again, on a thread of its own, until it is destroyed.
#pragma once

#include <functional>
#include <thread>
#include <utility>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace gemmserve {

class Ticker {
 public:
  Ticker(absl::Duration pause, std::function<void()> tick)
      : thread_([this, pause, tick = std::move(tick)] {
          while (!stopped_.WaitForNotificationWithTimeout(pause)) tick();
        }) {}
  ~Ticker() { stopped_.Notify(); }

 private:
  absl::Notification stopped_;
  std::jthread thread_;
};

}  // namespace gemmserve
