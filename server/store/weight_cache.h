// Keeps stored tensors on the device, in the form that the engine multiplies by, within a budget.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <thread>
#include <tuple>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/engine/engine.h"
#include "server/store/store.h"

namespace gemmserve {

// A tensor as one request wants it. Each orientation and type is loaded separately.
struct WantedWeights {
  std::shared_ptr<const StoredFile> file;
  const TensorEntry* tensor = nullptr;
  ConstStack layout;  // Of op(B) within the tensor's bytes.
  DType type = DType::kF32;
  bool transposed = false;
};

// Thread-safe. What was used least recently makes room for a load. Weights that requests still hold count against the
// budget until those finish.
class WeightCache {
 public:
  using Loaded = absl::AnyInvocable<void(absl::StatusOr<std::shared_ptr<const Weights>>) &&>;

  struct Counts {
    std::atomic<int64_t> hits = 0;
    std::atomic<int64_t> loads = 0;
    std::atomic<int64_t> evictions = 0;
  };

  // `buffers` is staging memory, which the loaders share out.
  WeightCache(Engine& engine, std::span<std::byte> buffers, int64_t budget_bytes);
  // Finishes the loads that were asked for, and waits until no request holds weights.
  ~WeightCache();

  // Null unless the weights are on the device. Never waits for a load.
  std::shared_ptr<const Weights> Find(const WantedWeights& wanted);

  // Calls `loaded` on a loader's thread, or at once. Requests for the same weights share one load. Weights that are
  // larger than the budget are RESOURCE_EXHAUSTED.
  void Load(const WantedWeights& wanted, Loaded loaded);

  // Drops the weights of files that the store has outdated.
  void DropOutdated();

  int64_t bytes() const;
  int64_t budget_bytes() const { return budget_bytes_; }
  const Counts& counts() const { return counts_; }

 private:
  static constexpr int kLoaders = 2;

  using Key = std::tuple<const TensorEntry*, DType, bool>;
  struct Entry {
    std::shared_ptr<const StoredFile> file;
    std::shared_ptr<const Weights> weights;  // Null while they load.
    int64_t bytes = 0;
    std::vector<Loaded> waiters;
    std::atomic<int64_t> last_use = 0;
  };
  using Entries = absl::node_hash_map<Key, Entry>;

  static Key KeyOf(const WantedWeights& wanted) { return {wanted.tensor, wanted.type, wanted.transposed}; }
  void Serve(std::span<std::byte> buffer);
  absl::StatusOr<std::shared_ptr<const Weights>> Read(const WantedWeights& wanted, std::span<std::byte> buffer);
  // Evicts, and waits for requests to let go, until `bytes` more are within the budget.
  void Reserve(int64_t bytes);
  void Release(int64_t bytes);
  // The result must die outside the lock.
  Entries::node_type Remove(Entries::iterator entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Engine& engine_;
  const int64_t budget_bytes_;
  Counts counts_;
  mutable absl::Mutex mutex_;
  absl::CondVar work_;
  absl::CondVar room_;
  int64_t reserved_ ABSL_GUARDED_BY(mutex_) = 0;  // By weights that are alive, and by loads.
  int64_t cached_ ABSL_GUARDED_BY(mutex_) = 0;    // The part of that which entries hold.
  Entries entries_ ABSL_GUARDED_BY(mutex_);
  std::deque<WantedWeights> queue_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> loaders_;
};

}  // namespace gemmserve
