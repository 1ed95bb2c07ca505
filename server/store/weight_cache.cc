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

absl::Status NoRoom(int64_t bytes) {
  return absl::UnavailableError(absl::StrCat("the server is busy: other requests' operands leave no room for ", bytes,
                                             " bytes on the device; try again shortly"));
}

}  // namespace

WeightCache::WeightCache(Engine& engine, std::span<std::byte> buffers, int64_t budget_bytes)
    : engine_(engine),
      budget_bytes_(budget_bytes),
      capacity_bytes_(std::max(budget_bytes, engine.info().weight_budget_bytes)) {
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
  while (reserved_ + unstored_ > 0) room_.Wait(&mutex_);
}

WeightCache::Keys WeightCache::KeysOf(std::span<const WantedWeights> wanted) {
  Keys keys(wanted.size());
  std::ranges::transform(wanted, keys.begin(), KeyOf);
  return keys;
}

int64_t WeightCache::TotalBytes(std::span<const WantedWeights> wanted) const {
  int64_t bytes = 0;
  for (const WantedWeights& one : wanted) {
    if (&*std::ranges::find(wanted, KeyOf(one), KeyOf) == &one) bytes += BytesOf(one);
  }
  return bytes;
}

WeightCache::Found WeightCache::Find(std::span<const WantedWeights> wanted) {
  Found found;
  const int64_t now = Now();
  const absl::ReaderMutexLock lock(mutex_);
  for (const WantedWeights& one : wanted) {
    const auto entry = entries_.find(KeyOf(one));
    if (entry == entries_.end() || !entry->second.weights) return {};
    entry->second.last_use.store(now, std::memory_order_relaxed);
    found.push_back(entry->second.weights);
  }
  counts_.hits.fetch_add(1, std::memory_order_relaxed);
  return found;
}

void WeightCache::Load(std::span<const WantedWeights> wanted, Waiter waiter) {
  if (const int64_t bytes = TotalBytes(wanted); bytes > budget_bytes_) {
    const WantedWeights& largest =
        *std::ranges::max_element(wanted, {}, [this](const auto& one) { return BytesOf(one); });
    std::move(waiter.loaded)(
        AboutFile(largest.file->name,
                  absl::ResourceExhaustedError(absl::StrCat(
                      "tensor ", Quote(largest.tensor->name), " takes ", BytesOf(largest), " bytes on the device as ",
                      Name(largest.type), wanted.size() > 1 ? absl::StrCat(", the request's tensors take ", bytes) : "",
                      ", and all weights together may take ", budget_bytes_, " (--weights-mib)"))));
    return;
  }
  const absl::MutexLock lock(mutex_);
  const auto [entry, is_new] = waiters_.try_emplace(KeysOf(wanted));
  entry->second.push_back(std::move(waiter));
  if (is_new) {
    queue_.emplace_back(wanted.begin(), wanted.end());
    work_.Signal();
  }
}

void WeightCache::Sweep() {
  std::vector<std::pair<Waiter, absl::Status>> gone;
  {
    const absl::MutexLock lock(mutex_);
    for (auto& [keys, waiters] : waiters_) {
      for (Waiter& waiter : std::exchange(waiters, {})) {
        if (absl::Status status = waiter.check(); status.ok()) {
          waiters.push_back(std::move(waiter));
        } else {
          gone.emplace_back(std::move(waiter), std::move(status));
        }
      }
    }
    if (gone.empty()) return;
    std::erase_if(queue_, [this](const std::vector<WantedWeights>& wanted) {
      const Keys keys = KeysOf(wanted);
      return waiters_.at(keys).empty() && waiters_.erase(keys) > 0;
    });
  }
  for (auto& [waiter, status] : gone) std::move(waiter.loaded)(status);
}

WeightCache::Entries::node_type WeightCache::Remove(Entries::iterator entry) {
  cached_ -= entry->second.bytes;
  return entries_.extract(entry);
}

WeightCache::Entries::node_type WeightCache::Evict() {
  ++counts_.evictions;
  return Remove(std::ranges::min_element(entries_, {}, [](const Entries::value_type& item) {
    return item.second.weights ? item.second.last_use.load() : std::numeric_limits<int64_t>::max();
  }));
}

absl::StatusOr<WeightCache::Claim> WeightCache::Reserve(std::span<const WantedWeights> wanted) {
  const int64_t total_bytes = TotalBytes(wanted);
  while (true) {
    Entries::node_type evicted;
    const absl::MutexLock lock(mutex_);
    const int64_t room = std::min(budget_bytes_, capacity_bytes_ - unstored_);
    if (total_bytes > room) return NoRoom(total_bytes);
    Claim claim;
    bool others_load = false;
    int64_t file_bytes = 0;
    for (const WantedWeights& one : wanted) {
      if (!claim.weights.try_emplace(KeyOf(one)).second) continue;
      if (const auto entry = entries_.find(KeyOf(one)); entry != entries_.end()) {
        others_load |= !entry->second.weights;
        entry->second.last_use = Now();
      } else {
        claim.missing.push_back(&one);
        claim.reserved_bytes += BytesOf(one);
        file_bytes = std::max(file_bytes, one.tensor->bytes);
      }
    }
    // An engine also holds a tensor as it is in the file while it loads.
    claim.reserved_bytes += std::min(file_bytes, room - total_bytes);
    if (!others_load && (claim.missing.empty() || reserved_ + claim.reserved_bytes <= room)) {
      reserved_ += claim.reserved_bytes;
      for (auto& [key, weights] : claim.weights) weights = entries_[key].weights;
      return claim;
    }
    // What is not cached is about to be released, or to become cached.
    if (others_load || cached_ + claim.reserved_bytes <= room) {
      room_.Wait(&mutex_);
    } else {
      evicted = Evict();
    }
  }
}

void WeightCache::Release(int64_t bytes, int64_t& account) {
  const absl::MutexLock lock(mutex_);
  account -= bytes;
  room_.SignalAll();
}

std::shared_ptr<const Weights> WeightCache::Charged(std::unique_ptr<Weights> weights, int64_t bytes, int64_t& account) {
  return {weights.release(), [this, bytes, &account](const Weights* dead) {
            delete dead;
            Release(bytes, account);
          }};
}

absl::StatusOr<std::unique_ptr<Weights>> WeightCache::Read(const WantedWeights& wanted, std::span<std::byte> buffer) {
  int64_t offset = wanted.tensor->offset;
  auto source = [&](std::span<std::byte> piece) {
    return wanted.file->file.ReadAt(std::exchange(offset, offset + std::ssize(piece)), piece);
  };
  absl::StatusOr<std::unique_ptr<Weights>> loaded = engine_.Load(wanted.layout, wanted.type, source, buffer);
  ABSL_RETURN_IF_ERROR(wanted.file->CheckUnchanged());
  ABSL_RETURN_IF_ERROR(AboutFile(wanted.file->name, loaded.status()));
  ++counts_.loads;
  return loaded;
}

absl::StatusOr<WeightCache::Found> WeightCache::Gather(std::span<const WantedWeights> wanted,
                                                       std::span<std::byte> buffer) {
  ABSL_ASSIGN_OR_RETURN(Claim claim, Reserve(wanted));
  absl::Status status;
  for (const WantedWeights* one : claim.missing) {
    std::shared_ptr<const Weights>& weights = claim.weights[KeyOf(*one)];
    absl::StatusOr<std::unique_ptr<Weights>> read = status.ok() ? Read(*one, buffer) : status;
    status = read.status();
    if (read.ok()) {
      weights = Charged(*std::move(read), BytesOf(*one), reserved_);
      claim.reserved_bytes -= BytesOf(*one);
    }
    const absl::MutexLock lock(mutex_);
    if (weights && !one->file->outdated) {
      Entry& entry = entries_[KeyOf(*one)];
      entry.file = one->file;
      entry.weights = weights;
      entry.last_use = Now();
      cached_ += entry.bytes = BytesOf(*one);
    } else {
      entries_.erase(KeyOf(*one));
    }
    room_.SignalAll();
  }
  Release(claim.reserved_bytes, reserved_);
  ABSL_RETURN_IF_ERROR(status);
  Found found;
  for (const WantedWeights& one : wanted) found.push_back(claim.weights[KeyOf(one)]);
  return found;
}

void WeightCache::Serve(std::span<std::byte> buffer) {
  while (true) {
    std::vector<WantedWeights> wanted;
    {
      const absl::MutexLock lock(mutex_);
      while (queue_.empty()) {
        if (stopping_) return;
        work_.Wait(&mutex_);
      }
      wanted = std::move(queue_.front());
      queue_.pop_front();
    }
    const absl::StatusOr<Found> found = Gather(wanted, buffer);
    std::vector<Waiter> waiters;
    {
      const absl::MutexLock lock(mutex_);
      waiters = std::move(waiters_.extract(KeysOf(wanted)).mapped());
    }
    for (Waiter& waiter : waiters) std::move(waiter.loaded)(found);
  }
}

absl::StatusOr<std::shared_ptr<const Weights>> WeightCache::LoadUnstored(const ConstStack& b, DType type,
                                                                         ByteSource source,
                                                                         std::span<std::byte> buffer) {
  const int64_t bytes = engine_.WeightBytes(b, type);
  if (bytes > capacity_bytes_) {
    return absl::ResourceExhaustedError(absl::StrCat("b takes ", bytes, " bytes on the device as ", Name(type),
                                                     ", and the limit is ", capacity_bytes_));
  }
  const int64_t peak_bytes = std::min(capacity_bytes_, bytes + b.span_bytes());
  while (true) {
    Entries::node_type evicted;
    const absl::MutexLock lock(mutex_);
    const int64_t room = capacity_bytes_ - unstored_ - peak_bytes;
    if (reserved_ <= room) {
      unstored_ += peak_bytes;
      break;
    }
    if (room < 0 || cached_ <= room) return NoRoom(peak_bytes);
    evicted = Evict();
  }
  absl::StatusOr<std::unique_ptr<Weights>> loaded = engine_.Load(b, type, source, buffer);
  Release(loaded.ok() ? peak_bytes - bytes : peak_bytes, unstored_);
  ABSL_RETURN_IF_ERROR(loaded.status());
  return Charged(*std::move(loaded), bytes, unstored_);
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
