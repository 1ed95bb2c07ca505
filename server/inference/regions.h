// Triton's system shared memory: regions that clients register under names of their own choice.
//
// The protocol has no proof that a caller may use an object, and its names are easily guessed. So an object must belong
// to the user who owns the caller's socket, and each user has names of their own.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "inference/inference.pb.h"
#include "server/inference/peer_users.h"
#include "server/rpc/backend.h"
#include "server/rpc/lending.h"

namespace gemmserve {

// Where a tensor's parameters say that it is.
struct SharedPlace {
  std::string_view region;
  int64_t offset = 0;
  int64_t bytes = 0;
};

// Thread-safe.
class NamedRegions {
 public:
  explicit NamedRegions(Backend& backend) : backend_(backend) {}
  void set_port(int port) { users_.set_port(port); }

  absl::Status Register(const grpc::ServerContextBase& context, const inference::Region& region);
  // For these two, the name "" means all of the caller's.
  void Unregister(const grpc::ServerContextBase& context, std::string_view name);
  absl::Status Describe(const grpc::ServerContextBase& context, std::string_view name,
                        inference::SystemSharedMemoryStatusResponse& response);

  absl::Status Locate(const grpc::ServerContextBase& context, const SharedPlace& place, v1::SharedLocation& location);

 private:
  // These outlive their clients, so they may take only half of the server's regions.
  static constexpr size_t kMostRegions = Registry<SharedRegion>::kMostItems / 2;

  struct Entry {
    inference::Region region;
    Loan loan;
  };

  absl::StatusOr<uid_t> UserOf(const grpc::ServerContextBase& context);
  absl::StatusOr<Loan> Lend(const inference::Region& region, uid_t user);

  Backend& backend_;
  PeerUsers users_;
  absl::Mutex mutex_;
  std::map<std::pair<uid_t, std::string>, Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gemmserve
