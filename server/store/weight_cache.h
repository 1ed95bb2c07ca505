// Keeps stored tensors on the device, in the form that the engine multiplies by.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <thread>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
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

// Thread-safe.
class WeightCache {
 public:
  using Loaded = absl::AnyInvocable<void(absl::StatusOr<std::shared_ptr<const Weights>>) &&>;

  static constexpr int kLoaders = 2;

  // `buffers` is staging memory, which the loaders share out.
  WeightCache(Engine& engine, std::span<std::byte> buffers);
  // Finishes the loads that were asked for.
  ~WeightCache();

  // Null unless the weights are on the device. Never waits for a load.
  std::shared_ptr<const Weights> Find(const WantedWeights& wanted) const;

  // Calls `loaded` on a loader's thread, or at once. Requests for the same weights share one load.
  void Load(const WantedWeights& wanted, Loaded loaded);

  // Drops the weights of files that the store has outdated. Requests that hold them keep them alive.
  void DropOutdated();

  int64_t bytes() const;

 private:
  using Key = std::tuple<const TensorEntry*, DType, bool>;
  struct Entry {
    std::shared_ptr<const StoredFile> file;
    std::shared_ptr<const Weights> weights;  // Null while they load.
    std::vector<Loaded> waiters;
  };

  static Key KeyOf(const WantedWeights& wanted) { return {wanted.tensor, wanted.type, wanted.transposed}; }
  void Serve(std::span<std::byte> buffer);
  absl::StatusOr<std::shared_ptr<const Weights>> Read(const WantedWeights& wanted, std::span<std::byte> buffer);

  Engine& engine_;
  mutable absl::Mutex mutex_;
  absl::CondVar work_;
  absl::flat_hash_map<Key, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  std::deque<WantedWeights> queue_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> loaders_;
};

}  // namespace gemmserve
