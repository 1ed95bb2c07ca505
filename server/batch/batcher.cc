#include "server/batch/batcher.h"

#include <algorithm>
#include <array>
#include <utility>

namespace gemmserve {
namespace {

// A GPU does about this many multiply-adds while PCIe moves a byte.
constexpr int64_t kMultiplyAddsPerByte = 8192;
// The fixed work of a piece.
constexpr int64_t kPieceCost = 1024;
// Shares of the engine, for each Priority. None is zero, so that none starves.
constexpr std::array<double, 3> kShares = {1, 8, 64};

int64_t RowCost(const Job& job) {
  const int64_t k = job.a.first.cols;
  const int64_t n = job.d.first.cols;
  const int64_t result_bytes = SizeOf(job.d.first.type) + (job.beta != 0 ? SizeOf(job.c.first.type) : 0);
  return 1 + RoundUp(k, 64) * std::max(SizeOf(job.a.first.type), SizeOf(job.type)) + n * result_bytes +
         n * k / kMultiplyAddsPerByte;
}

int64_t Cost(const Job& job, int64_t rows) {
  return kPieceCost + (job.weights ? 0 : PreparedBytes(job.b.first, job.type)) + rows * RowCost(job);
}

}  // namespace

int64_t PreparedBytes(const Layout& b, DType type) {
  return RoundUp(b.rows, 64) * b.cols * std::max(SizeOf(b.type), SizeOf(type));
}

Piece Batcher::NextPiece(Job* job) const {
  if (job->total_rows() == 0) return {job, 0, 0, 0};
  const int64_t height = job->d.first.rows;
  const int64_t first = job->next_row_ % height;
  int64_t most = std::max<int64_t>(1, limits_.batch_cost / RowCost(*job));
  if (most > 128) most -= most % 128;  // Whole tiles.
  return {job, job->next_row_ / height, first, std::min(most, height - first)};
}

void Batcher::Schedule(const FlowKey& key, std::deque<Job*>& jobs) {
  const auto cost = static_cast<double>(Cost(*jobs.front(), NextPiece(jobs.front()).rows));
  turns_.push({virtual_time_ + cost / kShares[static_cast<int>(std::get<Priority>(key))], key, &jobs});
}

bool Batcher::IsSmall(const Job& job) const {
  return job.total_rows() == 0 || Cost(job, job.d.first.rows) <= limits_.small_job_cost / job.d.count;
}

void Batcher::Add(Job* job) {
  job->holders_ = 1;
  ++waiting_;
  const FlowKey key{job->client, job->priority, IsSmall(*job)};
  std::deque<Job*>& jobs = flows_[key];
  jobs.push_back(job);
  if (jobs.size() == 1) Schedule(key, jobs);
}

void Batcher::Take(absl::Time now, std::vector<Piece>& batch, std::vector<Ending>& endings) {
  int64_t total_cost = 0;
  bool small_batch = false;
  while (!turns_.empty() && batch.size() < limits_.batch_pieces) {
    const Turn turn = turns_.top();
    Job* job = turn.jobs->front();
    if (job->IsCancelled()) job->status_.Update(absl::CancelledError("the request was cancelled"));
    if (job->deadline <= now) job->status_.Update(absl::DeadlineExceededError("the deadline passed in the queue"));

    const Piece piece = NextPiece(job);
    if (job->status_.ok() && piece.rows > 0) {
      const bool small = std::get<bool>(turn.key);
      total_cost += Cost(*job, piece.rows);
      if (!batch.empty() && (small != small_batch || total_cost > limits_.batch_cost)) break;
      small_batch = small;
      batch.push_back(piece);
      job->next_row_ += piece.rows;
      ++job->holders_;
    }
    virtual_time_ = turn.due;
    turns_.pop();
    if (!job->status_.ok() || job->next_row_ == job->total_rows()) {
      turn.jobs->pop_front();
      --waiting_;
      Release(job, endings);
    }
    if (turn.jobs->empty()) {
      flows_.erase(turn.key);
    } else {
      Schedule(turn.key, *turn.jobs);
    }
  }
  if (turns_.empty()) virtual_time_ = 0;
}

void Batcher::Return(const Piece& piece, const absl::Status& status, std::vector<Ending>& endings) {
  piece.job->status_.Update(status);
  Release(piece.job, endings);
}

void Batcher::Release(Job* job, std::vector<Ending>& endings) {
  if (--job->holders_ == 0) endings.push_back({job, std::move(job->status_)});
}

}  // namespace gemmserve
