// Runs jobs on an engine, with one thread for each of its lanes.
#pragma once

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
  // Called on the lanes' threads, before the batch's jobs finish.
  using Observer = std::function<void(const BatchReport&)>;

  Scheduler(Engine& engine, Observer observer, Batcher::Limits limits = {});
  // Waits for every job to finish.
  ~Scheduler();

  // Never blocks. Each job's Finish is called later, on a lane's thread.
  void Submit(std::span<Job* const> jobs);

  int64_t waiting() const;

 private:
  void Serve(int lane);
  // Waits for work. False once there will be no more.
  bool Take(std::vector<Piece>& batch, std::vector<Ending>& endings);
  void Run(int lane, std::span<const Piece> batch, std::vector<Ending>& endings);

  Engine& engine_;
  const Observer observer_;
  mutable absl::Mutex mutex_;
  absl::CondVar work_;
  Batcher batcher_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace gemmserve
