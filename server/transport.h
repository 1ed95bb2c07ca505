// What gRPC may spend on clients before the server has seen their requests, and who else may have an address.
#pragma once

#include <grpcpp/resource_quota.h>
#include <grpcpp/server_builder.h>

#include <cstdint>
#include <string_view>

#include "absl/time/time.h"

namespace gemmserve {

inline constexpr int kMostConnections = 4096;
inline constexpr int kMostCallsOnAConnection = 1024;
// For the calls that wait for the disk or for their client: all but the multiplications and health.
inline constexpr int kMostCallThreads = 1024;

struct TransportLimits {
  int64_t message_bytes;
  absl::Duration connection_age;
  absl::Duration stall_time;
};

// What gRPC has received and the server has not yet taken. Not thread-safe.
//
// gRPC refuses every new call from 95% of this on, but resets calls to make room only past 100%. Half-sent messages
// could hold it in between for ever, so when no call has begun for a while it shrinks for a moment.
class TransportMemory {
 public:
  explicit TransportMemory(int64_t staging_bytes);

  const grpc::ResourceQuota& quota() const { return quota_; }
  void Advance(absl::Duration elapsed, int64_t calls_begun);

 private:
  const int64_t bytes_;
  grpc::ResourceQuota quota_;
  int64_t calls_begun_ = 0;
  absl::Duration silence_;
};

void LimitTransport(const TransportLimits& limits, const TransportMemory& memory, grpc::ServerBuilder& builder);

// Whether something listens at `address`, as --listen takes it. gRPC itself would take a Unix socket's path from its
// owner, and is content with one of the addresses of a host name.
bool IsTaken(std::string_view address);

}  // namespace gemmserve
