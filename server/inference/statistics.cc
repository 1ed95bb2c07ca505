#include "server/inference/statistics.h"

#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace gemmserve {

void ModelCounts::Durations::Add(absl::Duration duration, bool is_new) {
  nanoseconds += absl::ToInt64Nanoseconds(duration);
  if (is_new) ++count;
}

void ModelCounts::Report(inference::ModelStatistics& statistics) const {
  statistics.set_name(name);
  statistics.set_version(absl::StrCat(version));
  statistics.set_last_inference(last_milliseconds);
  statistics.set_inference_count(rows);
  statistics.set_execution_count(std::llround(batches.load()));
  inference::InferStatistics& all = *statistics.mutable_inference_stats();
  for (const auto& [from, to] : {std::pair(&success, all.mutable_success()),
                                 {&fail, all.mutable_fail()},
                                 {&queue, all.mutable_queue()},
                                 {&copy_in, all.mutable_compute_input()},
                                 {&compute, all.mutable_compute_infer()},
                                 {&copy_out, all.mutable_compute_output()}}) {
    to->set_count(from->count);
    to->set_ns(from->nanoseconds);
  }
}

void RequestTally::Start(std::shared_ptr<ModelCounts> counts, absl::Time arrival) {
  counts_ = std::move(counts);
  arrival_ = arrival;
}

void RequestTally::Ran(const BatchReport& batch) {
  counts_->batches += 1.0 / static_cast<double>(batch.pieces.size());
  const int64_t started = absl::ToUnixNanos(batch.started);
  const int64_t previous = last_batch_.exchange(started);
  if (previous == 0) counts_->queue.Add(batch.started - arrival_);
  if (previous == started || !batch.stages.measured) return;
  const bool is_first = !measured_.exchange(true);
  counts_->copy_in.Add(absl::Seconds(batch.stages.copy_in), is_first);
  counts_->compute.Add(absl::Seconds(batch.stages.compute), is_first);
  counts_->copy_out.Add(absl::Seconds(batch.stages.copy_out), is_first);
}

void RequestTally::End(bool succeeded, int64_t rows) {
  if (!counts_) return;
  const absl::Time now = absl::Now();
  counts_->last_milliseconds.store(absl::ToUnixMillis(now), std::memory_order_relaxed);
  (succeeded ? counts_->success : counts_->fail).Add(now - arrival_);
  if (succeeded) counts_->rows += rows;
}

std::shared_ptr<ModelCounts> Statistics::Of(const ServedModel& model) {
  {
    const absl::ReaderMutexLock lock(mutex_);
    const auto found = models_.find(model.name());
    if (found != models_.end() && found->second->version == model.version()) return found->second;
  }
  const absl::MutexLock lock(mutex_);
  if (models_.size() >= kMostModels) models_.erase(models_.begin());
  std::shared_ptr<ModelCounts>& counts = models_[model.name()];
  if (!counts || counts->version != model.version()) {
    counts = std::make_shared<ModelCounts>(std::string(model.name()), model.version());
  }
  return counts;
}

void Statistics::ReportAll(inference::ModelStatisticsResponse& response) const {
  const absl::ReaderMutexLock lock(mutex_);
  for (const auto& [name, counts] : models_) counts->Report(*response.add_model_stats());
}

}  // namespace gemmserve
