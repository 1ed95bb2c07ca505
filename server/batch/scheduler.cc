#include "server/batch/scheduler.h"

#include <utility>

#include "absl/time/clock.h"
#include "server/batch/stacking.h"

namespace gemmserve {
namespace {

void FinishAll(std::vector<Ending>& endings) {
  for (Ending& ending : endings) ending.job->Finish(std::move(ending.status));
  endings.clear();
}

}  // namespace

Scheduler::Scheduler(Engine& engine, Observer observer, Batcher::Limits limits)
    : engine_(engine), observer_(std::move(observer)), batcher_(limits) {
  for (int lane = 0; lane < engine.info().lanes; ++lane) threads_.emplace_back(&Scheduler::Serve, this, lane);
}

Scheduler::~Scheduler() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  work_.SignalAll();
}

void Scheduler::Submit(std::span<Job* const> jobs) {
  {
    const absl::MutexLock lock(mutex_);
    for (Job* job : jobs) batcher_.Add(job);
  }
  work_.Signal();
}

int64_t Scheduler::waiting() const {
  const absl::MutexLock lock(mutex_);
  return batcher_.waiting();
}

bool Scheduler::Take(std::vector<Piece>& batch, std::vector<Ending>& endings) {
  const absl::MutexLock lock(mutex_);
  while (batcher_.waiting() == 0) {
    if (stopping_) return false;
    work_.Wait(&mutex_);
  }
  batcher_.Take(absl::Now(), batch, endings);
  if (batcher_.waiting() > 0) work_.Signal();
  return true;
}

void Scheduler::Run(int lane, std::span<const Piece> batch, std::vector<Ending>& endings) {
  const absl::Time started = absl::Now();
  const absl::StatusOr<StageSeconds> stages = engine_.Run(lane, StackPieces(batch));
  if (absl::IsResourceExhausted(stages.status()) && batch.size() > 1) {
    // Only the requests that cannot fit should fail.
    for (const Piece& piece : batch) Run(lane, {&piece, 1}, endings);
    return;
  }
  if (stages.ok()) observer_({batch, *stages, started, absl::Now()});
  const absl::MutexLock lock(mutex_);
  Batcher::Return(batch, stages.status(), endings);
}

void Scheduler::Serve(int lane) {
  std::vector<Piece> batch;
  std::vector<Ending> endings;
  while (Take(batch, endings)) {
    FinishAll(endings);
    if (!batch.empty()) Run(lane, batch, endings);
    FinishAll(endings);
    batch.clear();
  }
}

}  // namespace gemmserve
