// The threads over which the CPU engine spreads its loops. OpenBLAS's own would take only the products, one at a time,
// and spin between them on the cores that gRPC needs.
#pragma once

#include <cstdint>
#include <deque>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"

namespace gemmserve {

// Thread-safe.
class CpuThreads {
 public:
  // The caller of a loop is one of the `count`.
  explicit CpuThreads(int count);
  ~CpuThreads();

  int count() const { return static_cast<int>(helpers_.size()) + 1; }
  // How many parts are worth waking threads for, in a loop that reads or writes about `elements`.
  int PartsFor(int64_t elements) const;

  // Calls `body` for each part below `parts`, and returns when all have ended.
  void ForEach(int parts, absl::FunctionRef<void(int)> body);
  // Calls `body(first, count)` for runs that together are `rows`, of `row_elements` each.
  void ForRows(int64_t rows, int64_t row_elements, absl::FunctionRef<void(int64_t, int64_t)> body);

 private:
  struct Loop {
    absl::FunctionRef<void(int)> body;
    int unstarted;
    int unfinished;
  };

  // Lets go of the lock meanwhile.
  void RunPart(Loop& loop) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Help();

  absl::Mutex mutex_;
  absl::CondVar work_;
  absl::CondVar finished_;
  std::deque<Loop*> loops_ ABSL_GUARDED_BY(mutex_);  // Those with parts to start.
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> helpers_;
};

}  // namespace gemmserve
