#include "server/batch/batcher.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <ranges>
#include <utility>

namespace gemmserve {
namespace {

// A GPU does about this many multiply-adds while PCIe moves a byte.
constexpr int64_t kMultiplyAddsPerByte = 8192;
// Its own memory moves about this many.
constexpr int64_t kDeviceBytesPerByte = 64;
// The fixed work of a piece.
constexpr int64_t kPieceCost = 1024;
// Shares of the engine, for each Priority. None is zero, so that none starves.
constexpr std::array<double, 3> kShares = {1, 8, 64};

// The virtual time that work of this cost takes.
double VirtualDuration(int64_t cost, Priority priority) {
  return static_cast<double>(cost) / kShares[std::to_underlying(priority)];
}

bool IsNearlyOutOfTime(const Job& job, absl::Time now) {
  return job.deadline != absl::InfiniteFuture() && now - job.arrival > 3 * (job.deadline - now);
}

bool IsFreshBeside(const Job& stale, const Job& job, absl::Time now) {
  return now - stale.arrival > 4 * (now - job.arrival);
}

}  // namespace

int64_t PreparedBytes(const Layout& b, DType type) {
  return RoundUp(b.rows, 64) * b.cols * std::max(SizeOf(b.type), SizeOf(type));
}

void Batcher::Price(Job& job) {
  const Layout& a = job.a.first;
  const int64_t padded_a = RoundUp(a.cols, 64) * std::max(SizeOf(a.type), SizeOf(job.layers[0].type));
  job.row_cost_ = 1 + job.row_bytes_in() - a.cols * SizeOf(a.type) + padded_a + job.row_bytes_out();
  job.piece_cost_ = 0;
  job.pass_cost_ = 0;
  for (const JobLayer& layer : job.layers) {
    const Layout& b = layer.b.stack.first;
    job.row_cost_ += b.rows * b.cols / kMultiplyAddsPerByte;
    // Results that stay on the device take its memory as well as its time. A top-k keeps few of its scores.
    if (&layer != &job.layers.back()) job.row_cost_ += RoundUp(b.cols, 64) * SizeOf(layer.result) / 4;
    if (&layer == &job.layers.back() && job.has_top_k) job.row_cost_ += b.cols / kDeviceBytesPerByte;
    job.piece_cost_ += kPieceCost + (layer.b.weights ? 0 : PreparedBytes(b, layer.type));
    if (layer.bias && !layer.bias->weights) job.piece_cost_ += layer.bias->stack.span_bytes();
    if (layer.b.weights) job.pass_cost_ += PreparedBytes(b, layer.type) / kDeviceBytesPerByte;
  }
}

Piece Batcher::NextPiece(Job* job) const {
  if (job->total_rows() == 0) return {job, 0, 0, 0};
  const int64_t height = job->d.first.rows;
  const int64_t first = job->next_row_ % height;
  int64_t most = std::max<int64_t>(1, BatchCost(*job) / job->row_cost_);
  if (most > 128) most -= most % 128;  // Whole tiles.
  return {job, job->next_row_ / height, first, std::min(most, height - first)};
}

void Batcher::Schedule(const FlowKey& key, std::deque<Job*>& jobs) {
  const int64_t cost = Cost(*jobs.front(), NextPiece(jobs.front()).rows);
  turns_[std::get<bool>(key)].push({virtual_time_ + VirtualDuration(cost, std::get<Priority>(key)), key, &jobs});
}

bool Batcher::IsSmall(const Job& job) const {
  return job.total_rows() == 0 ||
         (!IsHeavy(job) && Cost(job, job.d.first.rows) <= limits_.small_job_cost / job.d.count);
}

bool Batcher::IsSmallNext() const {
  const auto& [large, small] = turns_;
  return large.empty() || (!small.empty() && small.top().due <= large.top().due);
}

bool Batcher::IsGatheringForHeavyJob() const {
  if (IsSmallNext()) return false;
  Job* const next = turns_[0].top().jobs->front();
  return IsHeavy(*next) && next->d.count == 1 && Cost(*next, next->d.first.rows) < BatchCost(*next) / (2 * waiting_);
}

void Batcher::Add(Job* job) {
  Price(*job);
  job->holders_ = 1;
  ++waiting_;
  const FlowKey key{job->client, job->priority, IsSmall(*job)};
  std::deque<Job*>& jobs = flows_[key];
  jobs.push_back(job);
  if (jobs.size() == 1) Schedule(key, jobs);
}

void Batcher::Sweep(absl::Time now, const absl::Status& failure, std::vector<Ending>& endings) {
  for (Turns& kept : turns_) {
    for (Turns turns = std::exchange(kept, {}); !turns.empty(); turns.pop()) {
      const Turn& turn = turns.top();
      waiting_ -= static_cast<int64_t>(std::erase_if(*turn.jobs, [&](Job* job) {
        job->status_.Update(job->CheckWanted(now));
        job->status_.Update(failure);
        if (job->status_.ok()) return false;
        Release(job, endings);
        return true;
      }));
      if (turn.jobs->empty()) {
        flows_.erase(turn.key);
      } else {
        kept.push(turn);
      }
    }
  }
}

void Batcher::Take(absl::Time now, std::vector<Piece>& batch, std::vector<Ending>& endings) {
  int64_t total_cost = 0;
  // Under steady overload a quarter of the waiting jobs are fresh. After a burst, which may still finish, few are.
  auto is_overloaded = [&, known = std::optional<bool>()](const Job& stale) mutable {
    if (known) return *known;
    int64_t fresh = 0;
    for (const auto& [key, jobs] : flows_) {
      const auto newest_first = jobs | std::views::reverse;
      fresh += std::ranges::find_if_not(newest_first, [&](const Job* one) { return IsFreshBeside(stale, *one, now); }) -
               newest_first.begin();
    }
    return known.emplace(8 * fresh >= waiting_);
  };
  // The batch goes on past the turns of the other size, by no more than one batch of theirs makes up for.
  const bool small = IsSmallNext();
  Turns& turns = turns_[small];
  const Turns& others = turns_[!small];
  const double horizon =
      others.empty() ? std::numeric_limits<double>::infinity()
                     : others.top().due + VirtualDuration(limits_.batch_cost, std::get<Priority>(others.top().key));
  while (!turns.empty() && turns.top().due <= horizon && batch.size() < limits_.batch_pieces) {
    const Turn turn = turns.top();
    Job* job = turn.jobs->front();
    job->status_.Update(job->CheckWanted(now));
    if (job->status_.ok() && IsNearlyOutOfTime(*job, now) && job->next_row_ == 0 && is_overloaded(*job)) {
      job->status_.Update(absl::UnavailableError("the server is busy: the request spent most of its time waiting"));
    }

    const Piece piece = NextPiece(job);
    if (job->status_.ok() && piece.rows > 0) {
      total_cost += Cost(*job, piece.rows);
      if (!batch.empty() && total_cost > BatchCost(*batch[0].job)) break;
      batch.push_back(piece);
      job->next_row_ += piece.rows;
      ++job->holders_;
    }
    virtual_time_ = turn.due;
    turns.pop();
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
  if (!others.empty()) virtual_time_ = std::min(virtual_time_, others.top().due);
  if (waiting_ == 0) virtual_time_ = 0;
}

void Batcher::Return(const Piece& piece, const absl::Status& status, std::vector<Ending>& endings) {
  piece.job->status_.Update(status);
  Release(piece.job, endings);
}

void Batcher::Release(Job* job, std::vector<Ending>& endings) {
  if (--job->holders_ == 0) endings.push_back({job, std::move(job->status_)});
}

}  // namespace gemmserve
