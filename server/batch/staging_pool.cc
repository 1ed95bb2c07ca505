#include "server/batch/staging_pool.h"

#include <algorithm>
#include <iterator>

namespace gemmserve {

StagingPool::StagingPool(std::span<std::byte> memory)
    : memory_(memory.data()), capacity_(std::ssize(memory) / kUnit * kUnit) {
  AddFree(0, capacity_);
}

void StagingPool::AddFree(int64_t offset, int64_t bytes) {
  if (bytes == 0) return;
  size_by_offset_.emplace(offset, bytes);
  sizes_and_offsets_.emplace(bytes, offset);
}

void StagingPool::RemoveFree(int64_t offset, int64_t bytes) {
  size_by_offset_.erase(offset);
  sizes_and_offsets_.erase({bytes, offset});
}

Lease StagingPool::TryLease(int64_t bytes, ClientId client) {
  bytes = RoundUp(std::max<int64_t>(bytes, 1), kUnit);
  int64_t offset = 0;
  {
    const absl::MutexLock lock(mutex_);
    const auto best_fit = sizes_and_offsets_.lower_bound({bytes, 0});
    if (best_fit == sizes_and_offsets_.end()) return nullptr;
    int64_t& held = held_[client];
    if (held > capacity_ - used_ - bytes) return nullptr;
    const int64_t size = best_fit->first;
    offset = best_fit->second;
    RemoveFree(offset, size);
    AddFree(offset + bytes, size - bytes);
    held += bytes;
    used_ += bytes;
  }
  return {memory_ + offset, [this, bytes, client](std::byte* data) { Return(data - memory_, bytes, client); }};
}

void StagingPool::Return(int64_t offset, int64_t bytes, ClientId client) {
  const absl::MutexLock lock(mutex_);
  used_ -= bytes;
  const auto held = held_.find(client);
  held->second -= bytes;
  if (held->second == 0) held_.erase(held);
  if (const auto after = size_by_offset_.find(offset + bytes); after != size_by_offset_.end()) {
    bytes += after->second;
    RemoveFree(after->first, after->second);
  }
  if (const auto next = size_by_offset_.lower_bound(offset); next != size_by_offset_.begin()) {
    const auto [start, size] = *std::prev(next);
    if (start + size == offset) {
      RemoveFree(start, size);
      offset = start;
      bytes += size;
    }
  }
  AddFree(offset, bytes);
}

int64_t StagingPool::used() const {
  const absl::MutexLock lock(mutex_);
  return used_;
}

}  // namespace gemmserve
