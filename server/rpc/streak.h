// Decides when a thread should poll for its next call instead of sleeping. It has no clock, and is not thread-safe.
//
// Waking a thread takes about as long as a small product does. So one that gets all of the server's calls, each soon
// after the last, polls for the next. Only one thread can be in that position, which bounds the cost to a core.
#pragma once

#include <cstdint>

#include "absl/time/time.h"

namespace gemmserve {

// The server numbers its calls in the order in which they begin.
class Streak {
 public:
  static constexpr absl::Duration kLongestPause = absl::Milliseconds(1);

  // These two are for the thread's own calls.
  void NoteBeginning(int64_t number, absl::Time now) {
    holds_ = number == number_ + 1 && now < over_at_;
    number_ = number;
    NoteEnd(now);
  }
  void NoteEnd(absl::Time now) { over_at_ = now + kLongestPause; }

  bool ExpectsMore(int64_t latest_number, absl::Time now) const {
    return holds_ && latest_number == number_ && now < over_at_;
  }

 private:
  int64_t number_ = 0;
  absl::Time over_at_ = absl::InfinitePast();
  bool holds_ = false;
};

}  // namespace gemmserve
