// A valid, admitted request, whichever interface it came through.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/engine/engine.h"
#include "tensor/matrix.h"

namespace gemmserve {

// Who sent a request, for sharing the server fairly.
using ClientId = uint64_t;

enum class Priority : uint8_t { kLow, kNormal, kHigh };

struct BatchReport;

// A B or a bias.
struct JobOperand {
  ConstStack stack;  // Has no data if there are `weights`.
  std::shared_ptr<const Weights> weights;
  int64_t first = 0;  // The matrix of `weights` that is stack[0].

  Parameter At(int64_t index) const {
    if (!weights) return {stack[index]};
    return {stack.first, weights.get(), first + (stack.count == 1 ? 0 : index)};
  }
};

struct JobLayer : Arithmetic {
  JobOperand b;
  std::optional<JobOperand> bias;  // One column.
  ConstStack c;
};

// Takes a[i] through matrix i of each layer to d[i], for each matrix of `d`. Transposes are already applied.
class Job {
 public:
  virtual ~Job() = default;

  // Whether nobody waits for the result any more. Called from any thread.
  virtual bool IsCancelled() const = 0;
  // Told of each batch that had rows of it, before Finish, and perhaps on several threads at once.
  virtual void Ran(const BatchReport& /*batch*/) {}
  // Called once, when no engine uses the job's memory any more. The job may destroy itself.
  virtual void Finish(absl::Status status) = 0;

  // An error if nobody waits for the result any more.
  absl::Status CheckWanted(absl::Time now) const {
    if (IsCancelled()) return absl::CancelledError("the request was cancelled");
    return deadline <= now ? absl::DeadlineExceededError("the deadline passed in the queue") : absl::OkStatus();
  }

  // The bytes that go to the device, and those that come back, for each row.
  int64_t row_bytes_in() const {
    int64_t bytes = a.first.cols * SizeOf(a.first.type);
    for (const JobLayer& layer : layers) bytes += layer.c.first.cols * SizeOf(layer.c.first.type);
    return bytes;
  }
  int64_t row_bytes_out() const {
    return d.first.cols * (SizeOf(d.first.type) + (has_top_k ? int64_t{sizeof *indices} : 0));
  }

  ConstStack a;
  absl::InlinedVector<JobLayer, 1> layers;
  Stack d;
  bool has_top_k = false;      // `d` takes only the largest values of each row,
  int64_t* indices = nullptr;  // and this their columns, without padding.

  ClientId client = 0;
  Priority priority = Priority::kNormal;
  absl::Time arrival;
  absl::Time deadline = absl::InfiniteFuture();

 private:
  friend class Batcher;

  // Rows are counted through all matrices of `d`.
  int64_t total_rows() const { return d.first.cols == 0 ? 0 : d.count * d.first.rows; }
  int64_t row_cost_ = 0;
  int64_t piece_cost_ = 0;  // Besides its rows.
  int64_t pass_cost_ = 0;   // Of reading the weights, which the rows of a batch share.
  int64_t next_row_ = 0;
  int holders_ = 0;  // The queue, and each piece in a batch.
  absl::Status status_;
};

}  // namespace gemmserve
