// What the client lends to the server for as long as a call stays open: a B, or shared memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/cpp/connection.h"

namespace gemmserve {

// The name that the server gave. The call ends when this dies.
using LoanName = std::shared_ptr<const std::string>;

// Sends `request`, whose B has all of its data, in pieces. `route` is sticky.
absl::StatusOr<LoanName> HoldOperand(Connection& connection, Route route, v1::HoldOperandRequest request,
                                     absl::Time deadline);

// The memory that one client shares with its server. Thread-safe.
class SharedMemory {
 public:
  // To the server that is given the regions.
  static constexpr Route kRoute{0, /*sticky=*/true};

  // A region, for as long as its memory is in use.
  struct Place {
    std::string_view name;
    const std::byte* start;
  };

  explicit SharedMemory(Connection& connection) : connection_(connection) {}

  absl::StatusOr<std::shared_ptr<std::byte>> Allocate(int64_t bytes);

  // Nothing unless `data` is in memory from Allocate.
  std::optional<Place> Find(const std::byte* data) const;

 private:
  struct Region {
    int64_t bytes;
    LoanName name;
  };

  Connection& connection_;
  std::atomic<bool> in_use_ = false;  // Spares most clients the lock.
  mutable absl::Mutex mutex_;
  std::map<const std::byte*, Region, std::greater<>> regions_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gemmserve
