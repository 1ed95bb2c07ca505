// Cancels a call whose client leaves the server waiting, so that what the call holds comes free.
#pragma once

#include <grpcpp/server_context.h>

#include <cstdint>

#include "server/batch/watchdog.h"
#include "server/rpc/backend.h"

namespace gemmserve {

// It must die before its context.
class StallTimer {
 public:
  StallTimer(Backend& backend, const grpc::ServerContextBase& context)
      : time_(backend.stall_time), timer_(backend.watchdog, [&backend, &context] {
          ++backend.stalled_calls;
          context.TryCancel();
        }) {}

  // The client gets the stall time, and as much again for each 64 MiB that it is to read, or may send.
  void Start(size_t bytes = 0) { timer_.Set(time_ * static_cast<int64_t>(1 + (bytes >> 26))); }
  void Stop() { timer_.Clear(); }

  // For calls that have a thread of their own.
  bool Read(auto& stream, auto& message) {
    Start();
    const bool ok = stream.Read(&message);
    Stop();
    return ok;
  }
  bool Write(auto& stream, const auto& message) {
    Start();
    const bool ok = stream.Write(message);
    Stop();
    return ok;
  }

 private:
  const absl::Duration time_;
  Watchdog::Timer timer_;
};

}  // namespace gemmserve
