// Decides what runs next. It has no threads and no clock, and is not thread-safe.
//
// An idle lane takes what is waiting at once, so a lone request waits for nothing and batches grow with the load. Large
// jobs are cut into row blocks. Each client's small and large jobs, at each priority, form a queue of their own, and
// the queues share the engine by self-clocked fair queueing.
//
// Under lasting overload every job would reach the head of its queue with no time left, and all work would be wasted.
// So one that has waited for most of its time gives way to fresh jobs behind it.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <queue>
#include <tuple>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/batch/job.h"

namespace gemmserve {

// Rows of one of a job's matrices.
struct Piece {
  Job* job;
  int64_t index;
  int64_t first_row;
  int64_t rows;

  bool is_first() const { return index == 0 && first_row == 0; }
  bool is_last() const { return index == job->d.count - 1 && first_row + rows == job->d.first.rows; }
};

struct Ending {
  Job* job;
  absl::Status status;
};

// Roughly the bytes of B in an engine's layout, which pads K.
int64_t PreparedBytes(const Layout& b, DType type);

class Batcher {
 public:
  // Costs are in bytes moved, plus the bytes that could be moved in the time that the arithmetic takes.
  struct Limits {
    int64_t batch_cost = 8 << 20;
    int64_t small_job_cost = 256 << 10;  // Small jobs never share a batch with larger ones, which would delay them.
    size_t batch_pieces = 1024;
  };

  explicit Batcher(Limits limits) : limits_(limits) {}

  // For a job that was added.
  bool IsSmall(const Job& job) const;

  void Add(Job* job);
  // Jobs with rows that no lane has taken.
  int64_t waiting() const { return waiting_; }

  // Whether the job's weights are so large that a pass over them is most of any batch that has it.
  bool IsHeavy(const Job& job) const { return job.pass_cost_ > limits_.batch_cost / 2; }
  // Whether the next job is heavy, and those that wait seem too few to fill its batch.
  bool IsGatheringForHeavyJob() const;

  // Fills `batch`, which is empty. Jobs that are cancelled, expired or empty go to `endings` instead.
  void Take(absl::Time now, std::vector<Piece>& batch, std::vector<Ending>& endings);

  // Sends every waiting job that is cancelled or expired to `endings`, and with an error in `failure` the others too.
  void Sweep(absl::Time now, const absl::Status& failure, std::vector<Ending>& endings);

  // Takes back a piece that has run. If that completes its job, the job goes to `endings`.
  static void Return(const Piece& piece, const absl::Status& status, std::vector<Ending>& endings);

 private:
  using FlowKey = std::tuple<ClientId, Priority, bool /*small*/>;
  struct Turn {
    double due;  // The virtual time at which the flow's next piece would finish.
    FlowKey key;
    std::deque<Job*>* jobs;
    bool operator<(const Turn& other) const { return due > other.due; }
  };
  using Turns = std::priority_queue<Turn>;

  static void Price(Job& job);
  static int64_t Cost(const Job& job, int64_t rows) { return job.piece_cost_ + rows * job.row_cost_; }
  // A pass over very large weights takes about as long for one row as for hundreds, so their batches are larger.
  int64_t BatchCost(const Job& job) const { return limits_.batch_cost + job.pass_cost_; }
  Piece NextPiece(Job* job) const;
  bool IsSmallNext() const;
  void Schedule(const FlowKey& key, std::deque<Job*>& jobs);
  static void Release(Job* job, std::vector<Ending>& endings);

  Limits limits_;
  absl::node_hash_map<FlowKey, std::deque<Job*>> flows_;
  std::array<Turns, 2> turns_;  // Of large jobs, and of small ones.
  double virtual_time_ = 0;
  int64_t waiting_ = 0;
};

}  // namespace gemmserve
