// A load generator that stops by itself.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/load/sender.h"
#include "client/load/workload.h"

namespace gemmserve {

struct LoadOptions {
  SenderOptions sender;
  // Requests a second. With 0, each slot sends its next request when the last is answered. Otherwise requests are due
  // at even intervals, and latency counts from then, even if no slot was free.
  double rate = 0;
  absl::Duration warm_up = absl::Milliseconds(500);
  absl::Duration duration = absl::Seconds(3);
  // Called when the measurement starts and when it ends.
  std::function<void()> at_boundary;
  // Polled. Ends the load early.
  std::function<bool()> is_interrupted = [] { return false; };
};

struct LoadReport {
  int64_t succeeded = 0;
  int64_t failed = 0;  // The warm-up counts here, and for `wrong`.
  int64_t wrong = 0;
  absl::Status first_failure;
  double seconds = 0;
  double per_second = 0;
  double bytes_per_second = 0;  // Operands and results.
  // Latencies of those that succeeded, in seconds.
  double p50 = 0;
  double p90 = 0;
  double p99 = 0;
  double p999 = 0;
  double slowest = 0;
};

absl::StatusOr<LoadReport> RunLoad(const std::string& address, const Workload& workload, const LoadOptions& options);

}  // namespace gemmserve
