// Which user of this host a call comes from, as the kernel knows it.
#pragma once

#include <grpc/grpc_security.h>
#include <grpcpp/server_context.h>
#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <memory>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

namespace gemmserve {

// Thread-safe.
class PeerUsers {
 public:
  // The port that the server listens on.
  void set_port(int port) { port_ = port; }

  // The owner of the client's socket. PERMISSION_DENIED unless that is a TCP socket on loopback.
  absl::StatusOr<uid_t> Of(const grpc::ServerContextBase& context);

 private:
  static constexpr size_t kMostConnections = 4096;
  // gRPC makes one for each connection. While it is held here, no other connection can have its address.
  using Connection = std::shared_ptr<grpc_auth_context>;

  std::atomic<int> port_ = 0;
  absl::Mutex mutex_;
  absl::flat_hash_map<Connection, uid_t> known_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gemmserve
