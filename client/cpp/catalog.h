// The shapes of stored tensors and models, which the client needs before it can make room for a result.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/cpp/connection.h"

namespace gemmserve {

enum class StoredKind : uint8_t { kTensor, kModel };

// One version of a tensor, or of a model as the one matrix that would take and give the same shapes and types.
struct Stored {
  StoredKind kind;
  std::string name;  // As it was asked for.
  std::string path;  // "NAME/TENSOR" for a tensor.
  int64_t version;
  DType type;
  Shape shape;
  int64_t top_k = 0;
};

// Thread-safe.
class Catalog {
 public:
  explicit Catalog(Connection& connection) : connection_(connection) {}

  // What the server last said, which may be out of date.
  absl::StatusOr<std::shared_ptr<const Stored>> Find(StoredKind kind, const std::string& name, absl::Time deadline);
  // What the server says now.
  absl::StatusOr<std::shared_ptr<const Stored>> Fetch(StoredKind kind, const std::string& name, absl::Time deadline);

  // For a file that this client has changed. Another replica might still serve the old version if it were asked for
  // that, but looks at the file again when it is asked for the new one.
  void Forget(std::string_view file);

 private:
  // A file's tensors by the names that they were asked for, and its model by "".
  using Contents = absl::flat_hash_map<std::string, std::shared_ptr<const Stored>>;

  Connection& connection_;
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Contents> files_ ABSL_GUARDED_BY(mutex_);
  uint64_t changes_ ABSL_GUARDED_BY(mutex_) = 0;
};

// What one attempt at a call has taken from the catalog, which stays valid while this lives.
class Lookups {
 public:
  Lookups(Catalog& catalog, absl::Time deadline) : catalog_(catalog), deadline_(deadline) {}

  absl::StatusOr<const Stored*> Find(StoredKind kind, const std::string& name);
  // Brings the catalog up to date, and says whether any of those had changed.
  absl::StatusOr<bool> Refresh() const;

 private:
  Catalog& catalog_;
  absl::Time deadline_;
  absl::InlinedVector<std::shared_ptr<const Stored>, 2> found_;
};

}  // namespace gemmserve
