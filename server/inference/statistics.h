// What ModelStatistics reports: each model's requests through the inference protocol, and where their time went.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/batch/scheduler.h"
#include "server/inference/models.h"

namespace gemmserve {

// Of one version of a model. Thread-safe.
struct ModelCounts {
  struct Durations {
    std::atomic<int64_t> count = 0;
    std::atomic<int64_t> nanoseconds = 0;

    void Add(absl::Duration duration, bool is_new = true);
  };

  void Report(inference::ModelStatistics& statistics) const;

  const std::string name;
  const int64_t version;
  std::atomic<int64_t> last_milliseconds = 0;
  std::atomic<int64_t> rows = 0;
  std::atomic<double> batches = 0;  // One that is shared with other requests counts in part.
  Durations success, fail, queue, copy_in, compute, copy_out;
};

// Adds one request to its model's counts.
class RequestTally {
 public:
  // Until this, the request belongs to no model and is not counted.
  void Start(std::shared_ptr<ModelCounts> counts, absl::Time arrival);
  // As Job::Ran.
  void Ran(const BatchReport& batch);
  void End(bool succeeded, int64_t rows);

 private:
  std::shared_ptr<ModelCounts> counts_;
  absl::Time arrival_;
  std::atomic<int64_t> last_batch_ = 0;  // When it started.
  std::atomic<bool> measured_ = false;
};

// Thread-safe.
class Statistics {
 public:
  // A new version starts from zero.
  std::shared_ptr<ModelCounts> Of(const ServedModel& model);
  void ReportAll(inference::ModelStatisticsResponse& response) const;

 private:
  static constexpr size_t kMostModels = 1 << 14;

  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<ModelCounts>> models_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gemmserve
