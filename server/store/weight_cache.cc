#include "server/store/weight_cache.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

int64_t Now() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

}  // namespace

WeightCache::WeightCache(Engine& engine, std::span<std::byte> buffers, int64_t budget_bytes)
    : engine_(engine), budget_bytes_(budget_bytes) {
  const size_t share = buffers.size() / kLoaders;
  for (size_t i = 0; i < kLoaders; ++i) {
    loaders_.emplace_back(&WeightCache::Serve, this, buffers.subspan(i * share, share));
  }
}

WeightCache::~WeightCache() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
    work_.SignalAll();
  }
  loaders_.clear();
  entries_.clear();
  const absl::MutexLock lock(mutex_);
  while (reserved_ > 0) room_.Wait(&mutex_);
}

std::shared_ptr<const Weights> WeightCache::Find(const WantedWeights& wanted) {
  const absl::ReaderMutexLock lock(mutex_);
  const auto found = entries_.find(KeyOf(wanted));
  if (found == entries_.end() || !found->second.weights) return nullptr;
  found->second.last_use.store(Now(), std::memory_order_relaxed);
  counts_.hits.fetch_add(1, std::memory_order_relaxed);
  return found->second.weights;
}

void WeightCache::Load(const WantedWeights& wanted, Loaded loaded) {
  const int64_t bytes = engine_.WeightBytes(wanted.layout, wanted.type);
  if (bytes > budget_bytes_) {
    std::move(loaded)(
        AboutFile(wanted.file->name,
                  absl::ResourceExhaustedError(absl::StrCat(
                      "tensor ", Quote(wanted.tensor->name), " takes ", bytes, " bytes on the device as ",
                      Name(wanted.type), ", and all weights together may take ", budget_bytes_, " (--weights-mib)"))));
    return;
  }
  absl::ReleasableMutexLock lock(mutex_);
  const auto [position, is_new] = entries_.try_emplace(KeyOf(wanted));
  Entry& entry = position->second;
  if (std::shared_ptr<const Weights> weights = entry.weights) {
    lock.Release();
    std::move(loaded)(std::move(weights));
    return;
  }
  entry.waiters.push_back(std::move(loaded));
  if (is_new) {
    entry.file = wanted.file;
    entry.bytes = bytes;
    queue_.push_back(wanted);
    work_.Signal();
  }
}

WeightCache::Entries::node_type WeightCache::Remove(Entries::iterator entry) {
  cached_ -= entry->second.bytes;
  return entries_.extract(entry);
}

void WeightCache::Reserve(int64_t bytes) {
  while (true) {
    Entries::node_type evicted;
    const absl::MutexLock lock(mutex_);
    if (reserved_ + bytes <= budget_bytes_) {
      reserved_ += bytes;
      return;
    }
    // What is not cached is about to be released, or to become cached.
    if (cached_ + bytes <= budget_bytes_) {
      room_.Wait(&mutex_);
      continue;
    }
    evicted = Remove(std::ranges::min_element(entries_, {}, [](const Entries::value_type& item) {
      return item.second.weights ? item.second.last_use.load() : std::numeric_limits<int64_t>::max();
    }));
    ++counts_.evictions;
  }
}

void WeightCache::Release(int64_t bytes) {
  const absl::MutexLock lock(mutex_);
  reserved_ -= bytes;
  room_.SignalAll();
}

absl::StatusOr<std::shared_ptr<const Weights>> WeightCache::Read(const WantedWeights& wanted,
                                                                 std::span<std::byte> buffer) {
  const int64_t bytes = engine_.WeightBytes(wanted.layout, wanted.type);
  // An engine also holds the tensor as it is in the file while it loads.
  const int64_t peak_bytes = std::min(budget_bytes_, bytes + wanted.tensor->bytes);
  Reserve(peak_bytes);
  int64_t offset = wanted.tensor->offset;
  auto source = [&](std::span<std::byte> piece) {
    return wanted.file->file.ReadAt(std::exchange(offset, offset + std::ssize(piece)), piece);
  };
  absl::StatusOr<std::unique_ptr<Weights>> loaded = engine_.Load(wanted.layout, wanted.type, source, buffer);
  std::shared_ptr<const Weights> weights(loaded.ok() ? loaded->release() : nullptr, [this, bytes](const Weights* dead) {
    delete dead;
    Release(bytes);
  });
  Release(peak_bytes - bytes);
  ABSL_RETURN_IF_ERROR(wanted.file->CheckUnchanged());
  ABSL_RETURN_IF_ERROR(AboutFile(wanted.file->name, loaded.status()));
  ++counts_.loads;
  return weights;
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
      const auto position = entries_.find(KeyOf(wanted));
      Entry& entry = position->second;
      waiters.swap(entry.waiters);
      if (weights.ok() && !wanted.file->outdated) {
        entry.weights = *weights;
        entry.last_use = Now();
        cached_ += entry.bytes;
        room_.SignalAll();
      } else {
        entries_.erase(position);
      }
    }
    for (Loaded& loaded : waiters) std::move(loaded)(weights);
  }
}

void WeightCache::DropOutdated() {
  std::vector<Entries::node_type> dropped;
  const absl::MutexLock lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (entry->second.weights && entry->second.file->outdated) dropped.push_back(Remove(entry));
  }
}

int64_t WeightCache::bytes() const {
  const absl::ReaderMutexLock lock(mutex_);
  return cached_;
}

}  // namespace gemmserve
