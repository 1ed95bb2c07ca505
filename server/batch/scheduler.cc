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
  for (int lane = 0; lane < engine.info().lanes; ++lane) idle_lanes_.push_back(lane);
  for (int i = 0; i < 2 * engine.info().lanes; ++i) threads_.emplace_back(&Scheduler::Serve, this);
}

Scheduler::~Scheduler() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  work_.SignalAll();
}

bool Scheduler::HasWork() const {
  // A heavy batch has a GPU to itself. Another would only queue behind it, without the jobs that arrive meanwhile.
  const bool can_wait = engine_.info().is_quick && heavy_batches_ > 0 && batcher_.IsGatheringForHeavyJob();
  return batcher_.waiting() > 0 && !idle_lanes_.empty() && !can_wait;
}

void Scheduler::Submit(std::span<Job* const> jobs) {
  absl::ReleasableMutexLock lock(mutex_);
  for (Job* job : jobs) batcher_.Add(job);
  if (engine_.info().is_quick && batcher_.waiting() == 1 && IsIdle() && batcher_.IsSmall(*jobs[0]) &&
      absl::Now() >= resting_from_) {
    RunNext(lock);
  } else if (HasWork()) {
    lock.Release();
    work_.Signal();
  }
}

void Scheduler::Sweep(const absl::Status& failure) {
  std::vector<Ending> endings;
  {
    const absl::MutexLock lock(mutex_);
    batcher_.Sweep(absl::Now(), failure, endings);
  }
  FinishAll(endings);
}

int64_t Scheduler::waiting() const {
  const absl::MutexLock lock(mutex_);
  return batcher_.waiting();
}

absl::Duration Scheduler::busy_time() const {
  const absl::MutexLock lock(mutex_);
  return absl::FromChrono(IsIdle() ? busy_before_ : busy_before_ + (Clock::now() - busy_from_));
}

void Scheduler::Run(int lane, std::span<const Piece> batch, std::vector<absl::Status>& statuses) {
  const absl::Time started = absl::Now();
  const absl::StatusOr<StageSeconds> stages = engine_.Run(lane, StackPieces(batch));
  if (absl::IsResourceExhausted(stages.status()) && batch.size() > 1) {
    // Only the requests that cannot fit should fail.
    for (const Piece& piece : batch) Run(lane, {&piece, 1}, statuses);
    return;
  }
  if (stages.ok()) {
    const BatchReport report{batch, *stages, started, absl::Now()};
    observer_(report);
    for (const Piece& piece : batch) piece.job->Ran(report);
  }
  statuses.insert(statuses.end(), batch.size(), stages.status());
}

void Scheduler::RunNext(absl::ReleasableMutexLock& lock) {
  const absl::Time started = absl::Now();
  std::vector<Piece> batch;
  std::vector<Ending> endings;
  batcher_.Take(started, batch, endings);
  if (IsIdle()) busy_from_ = Clock::now();
  const int lane = idle_lanes_.back();
  idle_lanes_.pop_back();
  const int heavy = !batch.empty() && batcher_.IsHeavy(*batch[0].job) ? 1 : 0;
  heavy_batches_ += heavy;
  bool wake = HasWork();
  lock.Release();
  if (wake) work_.Signal();
  FinishAll(endings);

  std::vector<absl::Status> statuses;
  if (!batch.empty()) Run(lane, batch, statuses);
  const absl::Time ended = absl::Now();
  {
    const absl::MutexLock relock(mutex_);
    for (size_t i = 0; i < batch.size(); ++i) Batcher::Return(batch[i], statuses[i], endings);
    idle_lanes_.push_back(lane);
    heavy_batches_ -= heavy;
    if (IsIdle()) busy_before_ += Clock::now() - busy_from_;
    resting_from_ = ended + (ended - started);
    wake = HasWork();
  }
  if (wake) work_.Signal();
  FinishAll(endings);
}

void Scheduler::Serve() {
  while (true) {
    absl::ReleasableMutexLock lock(mutex_);
    while (!HasWork()) {
      // Whoever has a lane sees to what is left.
      if (stopping_) return;
      work_.Wait(&mutex_);
    }
    RunNext(lock);
  }
}

}  // namespace gemmserve
