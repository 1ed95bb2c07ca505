// Runs jobs on an engine's lanes. It has more threads than there are lanes, so that a lane takes its next batch while
// the answers to its last are being sent.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <span>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/batch/batcher.h"
#include "server/engine/engine.h"

namespace gemmserve {

// A batch that has run. Its jobs are alive while the report is being read.
struct BatchReport {
  std::span<const Piece> pieces;
  StageSeconds stages;
  absl::Time started;
  absl::Time ended;
};

class Scheduler {
 public:
  // Called on the thread that ran the batch, before the batch's jobs finish.
  using Observer = std::function<void(const BatchReport&)>;

  Scheduler(Engine& engine, Observer observer, Batcher::Limits limits = {});
  // Waits for every job to finish.
  ~Scheduler();

  // Each job's Finish is called later, on one of the scheduler's threads. Waking one takes longer than a GPU needs for
  // a small job, though, so such a job that finds the engine idle runs and finishes within this call.
  void Submit(std::span<Job* const> jobs);

  // As Batcher::Sweep, so that the jobs' answers need not wait for a lane. They finish within this call.
  void Sweep(const absl::Status& failure);

  int64_t waiting() const;
  // For how long at least one lane has had a batch.
  absl::Duration busy_time() const;

 private:
  using Clock = std::chrono::steady_clock;

  void Serve();
  bool HasWork() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsIdle() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return std::ssize(idle_lanes_) == engine_.info().lanes; }
  // Takes a batch and a lane, lets go of `lock`, and sees the batch through.
  void RunNext(absl::ReleasableMutexLock& lock);
  // Appends the status of each piece.
  void Run(int lane, std::span<const Piece> batch, std::vector<absl::Status>& statuses);

  Engine& engine_;
  const Observer observer_;
  mutable absl::Mutex mutex_;
  absl::CondVar work_;
  Batcher batcher_ ABSL_GUARDED_BY(mutex_);
  std::vector<int> idle_lanes_ ABSL_GUARDED_BY(mutex_);
  int heavy_batches_ ABSL_GUARDED_BY(mutex_) = 0;  // That are running.
  // An idle engine counts as resting once it has been idle for as long as its last batch took. Under load it never is,
  // so that callers go on reading requests, and batches grow.
  absl::Time resting_from_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  Clock::time_point busy_from_ ABSL_GUARDED_BY(mutex_);
  Clock::duration busy_before_ ABSL_GUARDED_BY(mutex_){};
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace gemmserve
