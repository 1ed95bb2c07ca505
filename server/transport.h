// What gRPC may spend on clients before the server has seen their requests, and who else may have an address.
#pragma once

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
  int64_t staging_bytes;
  absl::Duration connection_age;
  absl::Duration stall_time;
};

void LimitTransport(const TransportLimits& limits, grpc::ServerBuilder& builder);

// Whether something listens at `address`, as --listen takes it. gRPC itself would take a Unix socket's path from its
// owner, and is content with one of the addresses of a host name.
bool IsTaken(std::string_view address);

}  // namespace gemmserve
