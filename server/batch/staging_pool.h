// Admission by bytes: a request runs only once it holds the staging memory for its operands and its result.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "server/batch/job.h"

namespace gemmserve {

// Goes back to its pool with the last copy.
using Lease = std::shared_ptr<std::byte>;

// Thread-safe. It must outlive its leases.
class StagingPool {
 public:
  // Leases are multiples of this, which also bounds how many requests are admitted.
  static constexpr int64_t kUnit = 4096;

  explicit StagingPool(std::span<std::byte> memory);

  // Null if there is no room. A client that holds something gets more only while it holds less than what would stay
  // free, so however much some clients send, there is room for the next.
  Lease TryLease(int64_t bytes, ClientId client);

  int64_t capacity() const { return capacity_; }
  int64_t used() const;

 private:
  void Return(int64_t offset, int64_t bytes, ClientId client);
  void AddFree(int64_t offset, int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RemoveFree(int64_t offset, int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::byte* const memory_;
  const int64_t capacity_;
  mutable absl::Mutex mutex_;
  int64_t used_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::flat_hash_map<ClientId, int64_t> held_ ABSL_GUARDED_BY(mutex_);
  // The free runs, none of which touch.
  absl::btree_map<int64_t, int64_t> size_by_offset_ ABSL_GUARDED_BY(mutex_);
  absl::btree_set<std::pair<int64_t, int64_t>> sizes_and_offsets_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gemmserve
