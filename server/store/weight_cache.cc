#include "server/store/weight_cache.h"

#include <utility>

#include "absl/status/status_macros.h"

namespace gemmserve {

WeightCache::WeightCache(Engine& engine, std::span<std::byte> buffers) : engine_(engine) {
  const size_t share = buffers.size() / kLoaders;
  for (size_t i = 0; i < kLoaders; ++i)
    loaders_.emplace_back(&WeightCache::Serve, this, buffers.subspan(i * share, share));
}

WeightCache::~WeightCache() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  work_.SignalAll();
}

std::shared_ptr<const Weights> WeightCache::Find(const WantedWeights& wanted) const {
  const absl::ReaderMutexLock lock(mutex_);
  const auto found = entries_.find(KeyOf(wanted));
  return found == entries_.end() ? nullptr : found->second.weights;
}

void WeightCache::Load(const WantedWeights& wanted, Loaded loaded) {
  absl::ReleasableMutexLock lock(mutex_);
  const auto [position, is_new] = entries_.try_emplace(KeyOf(wanted), Entry{.file = wanted.file});
  if (std::shared_ptr<const Weights> weights = position->second.weights) {
    lock.Release();
    std::move(loaded)(std::move(weights));
    return;
  }
  position->second.waiters.push_back(std::move(loaded));
  if (is_new) {
    queue_.push_back(wanted);
    work_.Signal();
  }
}

absl::StatusOr<std::shared_ptr<const Weights>> WeightCache::Read(const WantedWeights& wanted,
                                                                 std::span<std::byte> buffer) {
  int64_t offset = wanted.tensor->offset;
  auto source = [&](std::span<std::byte> bytes) {
    return wanted.file->file.ReadAt(std::exchange(offset, offset + std::ssize(bytes)), bytes);
  };
  absl::StatusOr<std::unique_ptr<Weights>> weights = engine_.Load(wanted.layout, wanted.type, source, buffer);
  ABSL_RETURN_IF_ERROR(wanted.file->CheckUnchanged());
  ABSL_RETURN_IF_ERROR(AboutFile(wanted.file->name, weights.status()));
  return *std::move(weights);
}

void WeightCache::Serve(std::span<std::byte> buffer) {
  while (true) {
    WantedWeights wanted;
    {
      const absl::MutexLock lock(mutex_);
      while (queue_.empty()) {
        if (stopping_) return;
        work_.Wait(&mutex_);
      }
      wanted = std::move(queue_.front());
      queue_.pop_front();
    }
    const absl::StatusOr<std::shared_ptr<const Weights>> weights = Read(wanted, buffer);
    std::vector<Loaded> waiters;
    {
      const absl::MutexLock lock(mutex_);
      const auto entry = entries_.find(KeyOf(wanted));
      waiters.swap(entry->second.waiters);
      if (weights.ok() && !wanted.file->outdated) {
        entry->second.weights = *weights;
      } else {
        entries_.erase(entry);
      }
    }
    for (Loaded& loaded : waiters) std::move(loaded)(weights);
  }
}

void WeightCache::DropOutdated() {
  std::vector<Entry> dropped;  // They die outside the lock.
  const absl::MutexLock lock(mutex_);
  absl::erase_if(entries_, [&](auto& item) {
    if (item.second.weights == nullptr || !item.second.file->outdated) return false;
    dropped.push_back(std::move(item.second));
    return true;
  });
}

int64_t WeightCache::bytes() const {
  const absl::ReaderMutexLock lock(mutex_);
  int64_t total = 0;
  for (const auto& [key, entry] : entries_) total += entry.weights ? entry.weights->bytes() : 0;
  return total;
}

}  // namespace gemmserve
