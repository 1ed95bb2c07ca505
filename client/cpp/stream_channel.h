// Sends requests over a MultiplyStream call, which it opens when needed. Requests that are submitted while one message
// is being written share the next.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "client/cpp/connection.h"

namespace gemmserve {

// Thread-safe.
class StreamChannel {
 public:
  // The response is valid during the call, and only if the status is OK.
  using Done = absl::AnyInvocable<void(const absl::Status&, const v1::MultiplyResponse&) &&>;

  explicit StreamChannel(Stub& stub) : stub_(stub) {}
  // No request may be unanswered.
  ~StreamChannel();

  // `done` runs on one of gRPC's threads. If the stream breaks, it gets the stream's status.
  void Submit(v1::StreamCall call, Done done);

 private:
  class Reactor;

  Stub& stub_;
  absl::Mutex mutex_;
  Reactor* reactor_ ABSL_GUARDED_BY(mutex_) = nullptr;  // The one that takes new requests.
  int reactors_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gemmserve
