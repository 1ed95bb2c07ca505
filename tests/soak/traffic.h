// Sends a mix through unary calls and streams, over connections that come and go, and cancels some of it.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "proto/wire.h"
#include "tests/soak/mix.h"

namespace gemmserve::testing {

struct Tally {
  absl::Duration time;
  int64_t sent = 0;
  int64_t right = 0;
  int64_t wrong = 0;
  int64_t unanswered = 0;
  // Right within both their timeout and the phase.
  int64_t good = 0;
  int64_t good_rows = 0;
  std::map<absl::StatusCode, int64_t> refused;  // As overload, deadlines and cancellation explain.
  absl::Status unexplained;                     // The first of any other errors.

  double Rate(int64_t count) const { return static_cast<double>(count) / absl::ToDoubleSeconds(time); }
  void Add(const Tally& other);
};

class Traffic {
 public:
  Traffic(std::string address, Mix& mix, absl::Duration timeout);

  // Sends for `time`: `rate` requests a second, but never more than `most_open` at once. Then waits for the answers.
  // If some never come, the object must not be destroyed.
  Tally Run(absl::Duration time, double rate, int64_t most_open);

  int64_t connections() const { return connections_; }

 private:
  class Stream;

  // Returns how many requests it sent.
  int Send();
  void Record(int number, absl::Time sent, const absl::Status& status, const v1::MultiplyResponse& response);
  void Reconnect();

  const std::string address_;
  Mix& mix_;
  const absl::Duration timeout_;
  std::mt19937 random_{1};
  std::vector<std::unique_ptr<v1::GemmService::Stub>> stubs_;
  int64_t connections_ = 0;
  std::deque<std::shared_ptr<grpc::ClientContext>> doomed_;

  absl::Mutex mutex_;
  absl::Time end_ ABSL_GUARDED_BY(mutex_);
  int64_t open_ ABSL_GUARDED_BY(mutex_) = 0;
  Tally tally_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gemmserve::testing
