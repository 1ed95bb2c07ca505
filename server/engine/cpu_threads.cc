#include "server/engine/cpu_threads.h"

#include <algorithm>

namespace gemmserve {

CpuThreads::CpuThreads(int count) {
  for (int i = 1; i < count; ++i) helpers_.emplace_back(&CpuThreads::Help, this);
}

CpuThreads::~CpuThreads() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  work_.SignalAll();
}

int CpuThreads::PartsFor(int64_t elements) const {
  // About 100 us.
  constexpr int64_t kLeastElements = 300000;
  return static_cast<int>(std::clamp<int64_t>(elements / kLeastElements, 1, count()));
}

void CpuThreads::RunPart(Loop& loop) {
  const int part = --loop.unstarted;
  if (part == 0) std::erase(loops_, &loop);
  mutex_.unlock();
  loop.body(part);
  mutex_.lock();
  if (--loop.unfinished == 0) finished_.SignalAll();
}

void CpuThreads::Help() {
  const absl::MutexLock lock(mutex_);
  while (!stopping_) loops_.empty() ? work_.Wait(&mutex_) : RunPart(*loops_.front());
}

void CpuThreads::ForEach(int parts, absl::FunctionRef<void(int)> body) {
  if (parts == 1) return body(0);
  Loop loop{body, parts, parts};
  const absl::MutexLock lock(mutex_);
  loops_.push_back(&loop);
  for (int i = 1; i < parts; ++i) work_.Signal();
  while (loop.unstarted > 0) RunPart(loop);
  while (loop.unfinished > 0) finished_.Wait(&mutex_);
}

void CpuThreads::ForRows(int64_t rows, int64_t row_elements, absl::FunctionRef<void(int64_t, int64_t)> body) {
  const auto parts = static_cast<int>(std::clamp<int64_t>(rows, 1, PartsFor(rows * row_elements)));
  ForEach(parts, [&](int part) { body(rows * part / parts, rows * (part + 1) / parts - rows * part / parts); });
}

}  // namespace gemmserve
