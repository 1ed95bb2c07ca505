// Sends requests over a MultiplyStream call, which it opens when needed. Requests that are submitted while one message
// is being written share the next. A call stays with one replica, so it is soon ended and another opened.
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

  StreamChannel(const Connection& connection, Route route) : connection_(connection), route_(route) {}
  // No request may be unanswered.
  ~StreamChannel();

  // `done` runs on one of gRPC's threads. If the stream breaks, it gets UNAVAILABLE, since the cause may be another
  // request.
  void Submit(v1::StreamCall call, Done done);

 private:
  class Reactor;

  const Connection& connection_;
  const Route route_;
  absl::Mutex mutex_;
  Reactor* reactor_ ABSL_GUARDED_BY(mutex_) = nullptr;  // The one that takes new requests.
  int reactors_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gemmserve
