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

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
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
// budget until those finish. A request gets all of its weights or none, so none holds room while it waits for more.
class WeightCache {
 public:
  using Found = absl::InlinedVector<std::shared_ptr<const Weights>, 2>;  // One for each that was wanted.
  struct Waiter {
    absl::AnyInvocable<absl::Status() const> check;  // An error once it waits no more. It must not use the cache.
    absl::AnyInvocable<void(const absl::StatusOr<Found>&) &&> loaded;
  };

  struct Counts {
    std::atomic<int64_t> hits = 0;
    std::atomic<int64_t> loads = 0;
    std::atomic<int64_t> evictions = 0;
  };

  // `buffers` is staging memory, which the loaders share out.
  WeightCache(Engine& engine, std::span<std::byte> buffers, int64_t budget_bytes);
  // Finishes the loads that were asked for, and waits until no request holds weights.
  ~WeightCache();

  // Empty unless all are on the device. Never waits for a load.
  Found Find(std::span<const WantedWeights> wanted);

  // Calls `loaded` on a loader's thread, in Sweep, or at once. Requests for the same weights share one load. Weights
  // that together are larger than the budget are RESOURCE_EXHAUSTED.
  void Load(std::span<const WantedWeights> wanted, Waiter waiter);

  // Gives each waiter whose check fails that error. A load that has begun goes on, for the next request.
  void Sweep();

  // Engine::Load for a B that is not stored. It is outside the budget, but stored weights give way to it, so that
  // together they fit the device. UNAVAILABLE while there is no room.
  absl::StatusOr<std::shared_ptr<const Weights>> LoadUnstored(const ConstStack& b, DType type, ByteSource source,
                                                              std::span<std::byte> buffer);

  // Drops the weights of files that the store has outdated.
  void DropOutdated();

  int64_t bytes() const;
  int64_t budget_bytes() const { return budget_bytes_; }
  const Counts& counts() const { return counts_; }

 private:
  static constexpr int kLoaders = 4;

  using Key = std::tuple<const TensorEntry*, DType, bool>;
  using Keys = std::vector<Key>;
  struct Entry {
    std::shared_ptr<const StoredFile> file;
    std::shared_ptr<const Weights> weights;  // Null while they load.
    int64_t bytes = 0;
    std::atomic<int64_t> last_use = 0;
  };
  using Entries = absl::node_hash_map<Key, Entry>;
  // What a loader has to read, with the room that it was given for that.
  struct Claim {
    absl::flat_hash_map<Key, std::shared_ptr<const Weights>> weights;
    std::vector<const WantedWeights*> missing;
    int64_t reserved_bytes = 0;
  };

  static Key KeyOf(const WantedWeights& wanted) { return {wanted.tensor, wanted.type, wanted.transposed}; }
  static Keys KeysOf(std::span<const WantedWeights> wanted);
  int64_t BytesOf(const WantedWeights& wanted) const { return engine_.WeightBytes(wanted.layout, wanted.type); }
  int64_t TotalBytes(std::span<const WantedWeights> wanted) const;
  void Serve(std::span<std::byte> buffer);
  // Evicts, and waits for other loads and for requests to let go, until the rest of `wanted` fits.
  absl::StatusOr<Claim> Reserve(std::span<const WantedWeights> wanted);
  absl::StatusOr<Found> Gather(std::span<const WantedWeights> wanted, std::span<std::byte> buffer);
  absl::StatusOr<std::unique_ptr<Weights>> Read(const WantedWeights& wanted, std::span<std::byte> buffer);
  // The result gives `bytes` back to `account` when it dies.
  std::shared_ptr<const Weights> Charged(std::unique_ptr<Weights> weights, int64_t bytes, int64_t& account);
  void Release(int64_t bytes, int64_t& account);

  // The results must die outside the lock.
  Entries::node_type Remove(Entries::iterator entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Entries::node_type Evict() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Engine& engine_;
  const int64_t budget_bytes_;
  const int64_t capacity_bytes_;  // For stored and unstored weights together.
  Counts counts_;
  mutable absl::Mutex mutex_;
  absl::CondVar work_;
  absl::CondVar room_;
  int64_t reserved_ ABSL_GUARDED_BY(mutex_) = 0;  // By stored weights that are alive, and by loads.
  int64_t cached_ ABSL_GUARDED_BY(mutex_) = 0;    // The part of that which entries hold.
  int64_t unstored_ ABSL_GUARDED_BY(mutex_) = 0;
  Entries entries_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::vector<WantedWeights>> queue_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<Keys, std::vector<Waiter>> waiters_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> loaders_;
};

}  // namespace gemmserve
