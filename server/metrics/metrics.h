// The server's Prometheus series. All exist from the start, and no label takes a client's text.
#pragma once

#include <prometheus/collectable.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/registry.h>

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "server/batch/scheduler.h"
#include "server/engine/engine.h"

namespace gemmserve {

enum class Method : uint8_t {
  kMultiply,
  kMultiplyStream,  // Counts each request on a stream.
  kHoldOperand,
  kShareMemory,
  kUpload,
  kDownload,
  kGetFile,
  kListFiles,
  kDeleteFile,
  kGetServerInfo,
  kModelInfer,
  kModelStreamInfer,  // Counts each request on a stream.
  kInferenceOther,    // The other calls of the inference protocol.
};
inline constexpr std::array kMethodNames = {
    "Multiply",  "MultiplyStream", "HoldOperand",   "ShareMemory", "Upload",           "Download",      "GetFile",
    "ListFiles", "DeleteFile",     "GetServerInfo", "ModelInfer",  "ModelStreamInfer", "InferenceOther"};

// Thread-safe.
class Metrics : public prometheus::Collectable {
 public:
  Metrics(const EngineInfo& engine, const std::string& version);

  // A value that is read at each scrape: a counter if its name ends in "_total", and otherwise a gauge. Not to be
  // called once scrapes have begun.
  void Watch(const std::string& name, const std::string& help, std::function<double()> read);

  void CountRequest(Method method, absl::StatusCode code);
  void CountStagingRefusal() { staging_refusals_->Increment(); }
  void ObserveBatch(const BatchReport& batch);

  std::vector<prometheus::MetricFamily> Collect() const override;

 private:
  static constexpr size_t kCodes = 17;

  prometheus::Registry registry_;
  std::array<std::array<prometheus::Counter*, kCodes>, kMethodNames.size()> requests_{};
  prometheus::Counter* staging_refusals_;
  prometheus::Histogram* queue_;
  prometheus::Histogram* copy_in_;
  prometheus::Histogram* compute_;
  prometheus::Histogram* copy_out_;
  prometheus::Histogram* total_;
  prometheus::Histogram* batch_rows_;
  prometheus::Histogram* batch_requests_;
  std::array<prometheus::Counter*, kDTypes.size()> flops_{};
  prometheus::Counter* bytes_in_;
  prometheus::Counter* bytes_out_;
  std::vector<std::pair<prometheus::MetricFamily, std::function<double()>>> watched_;
};

}  // namespace gemmserve
