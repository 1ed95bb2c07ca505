// The shapes of stored tensors, which the client needs before it can make room for a result.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/cpp/connection.h"

namespace gemmserve {

struct StoredTensor {
  std::string name;  // "NAME/TENSOR".
  DType type;
  Shape shape;
  int64_t version;
};

// Thread-safe.
class Catalog {
 public:
  explicit Catalog(Connection& connection) : connection_(connection) {}

  // What the server last said, which may be out of date.
  absl::StatusOr<std::shared_ptr<const StoredTensor>> Find(const std::string& name, absl::Time deadline);
  // What the server says now.
  absl::StatusOr<std::shared_ptr<const StoredTensor>> Fetch(const std::string& name, absl::Time deadline);

 private:
  Connection& connection_;
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<const StoredTensor>> known_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gemmserve
