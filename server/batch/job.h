// A valid, admitted request, whichever interface it came through.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/engine/engine.h"
#include "tensor/matrix.h"

namespace gemmserve {

// Who sent a request, for sharing the server fairly.
using ClientId = uint64_t;

enum class Priority : uint8_t { kLow, kNormal, kHigh };

// d[i] = alpha * a[i] * b[i] + beta * c[i], for each matrix of `d`. Transposes are already applied.
class Job {
 public:
  virtual ~Job() = default;

  // Whether nobody waits for the result any more. Called from any thread.
  virtual bool IsCancelled() const = 0;
  // Called once, when no engine uses the job's memory any more. The job may destroy itself.
  virtual void Finish(absl::Status status) = 0;

  DType type = DType::kF32;  // In which the product is taken.
  ConstStack a;
  ConstStack b;  // Has no data if there are `weights`.
  std::shared_ptr<const Weights> weights;
  int64_t first_weight = 0;  // The matrix of `weights` that is b[0].
  ConstStack c;
  Stack d;
  double alpha = 1;
  double beta = 0;

  ClientId client = 0;
  Priority priority = Priority::kNormal;
  absl::Time arrival;
  absl::Time deadline = absl::InfiniteFuture();

 private:
  friend class Batcher;

  // Rows are counted through all matrices of `d`.
  int64_t total_rows() const { return d.first.cols == 0 ? 0 : d.count * d.first.rows; }
  int64_t next_row_ = 0;
  int holders_ = 0;  // The queue, and each piece in a batch.
  absl::Status status_;
};

}  // namespace gemmserve
