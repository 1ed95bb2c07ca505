// Counts the calls in progress, so that the server can stop taking more and wait for those.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/time/clock.h"

namespace gemmserve {

class Gate {
 public:
  struct Leave {
    void operator()(Gate* gate) const { --gate->inside_; }
  };
  using Pass = std::unique_ptr<Gate, Leave>;

  // Null once the gate is closed.
  Pass Enter() {
    ++inside_;
    Pass pass(this);
    if (closed_) pass.reset();
    return pass;
  }

  void Close() { closed_ = true; }
  bool closed() const { return closed_; }

  void AwaitEmpty(absl::Time deadline) const {
    while (inside_ > 0 && absl::Now() < deadline) absl::SleepFor(absl::Milliseconds(2));
  }

 private:
  std::atomic<int64_t> inside_ = 0;
  std::atomic<bool> closed_ = false;
};

}  // namespace gemmserve
