#include "server/metrics/metrics.h"

#include <algorithm>

namespace gemmserve {
namespace {

constexpr std::array kSeconds = {5e-6, 1e-5,  2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3,
                                 0.01, 0.025, 0.05,   0.1,  0.25, 0.5,    1.0,  2.5,  5.0,    10.0};

// The codes that the server answers with. Any other counts as the last.
using enum absl::StatusCode;
constexpr std::array kCountedCodes = {kOk,
                                      kCancelled,
                                      kInvalidArgument,
                                      kDeadlineExceeded,
                                      kNotFound,
                                      kPermissionDenied,
                                      kResourceExhausted,
                                      kFailedPrecondition,
                                      kAborted,
                                      kInternal,
                                      kUnavailable,
                                      kUnauthenticated,
                                      kUnimplemented,
                                      kUnknown};

std::vector<double> PowersOfTwo(double most) {
  std::vector<double> powers = {1};
  while (powers.back() < most) powers.push_back(2 * powers.back());
  return powers;
}

// Observations that reach a histogram, and its lock, together.
class Durations {
 public:
  void Add(absl::Duration duration) {
    const double seconds = std::max(0.0, absl::ToDoubleSeconds(duration));
    ++counts_[std::ranges::lower_bound(kSeconds, seconds) - kSeconds.begin()];
    sum_ += seconds;
  }
  void AddTo(prometheus::Histogram& histogram) const { histogram.ObserveMultiple(counts_, sum_); }

 private:
  std::vector<double> counts_ = std::vector<double>(kSeconds.size() + 1);
  double sum_ = 0;
};

}  // namespace

Metrics::Metrics(const EngineInfo& engine, const std::string& version) {
  auto family = [this](auto builder, const std::string& name, const std::string& help) -> auto& {
    return builder.Name("gemmserve_" + name).Help(help).Register(registry_);
  };
  using prometheus::BuildCounter;
  using prometheus::BuildGauge;
  using prometheus::BuildHistogram;

  family(BuildGauge(), "build_info", "The server's release.").Add({{"version", version}}, 1);
  family(BuildGauge(), "device_info", "The device in use.")
      .Add({{"device", engine.device}, {"name", engine.device_name}, {"kernels", engine.kernels}}, 1);

  auto& requests = family(BuildCounter(), "requests_total", "Requests that were answered, by gRPC status code.");
  for (size_t method = 0; method < kMethodNames.size(); ++method) {
    auto counter = [&](absl::StatusCode code) {
      return &requests.Add({{"method", kMethodNames[method]}, {"code", absl::StatusCodeToString(code)}});
    };
    requests_[method].fill(counter(kCountedCodes.back()));
    for (const absl::StatusCode code : kCountedCodes) requests_[method][static_cast<size_t>(code)] = counter(code);
  }
  staging_refusals_ =
      &family(BuildCounter(), "staging_refusals_total", "Requests refused for want of staging memory.").Add({});

  auto& stages =
      family(BuildHistogram(), "stage_duration_seconds",
             "Time in each stage: queue and total for each request, and the others for a sample of batches.");
  auto stage = [&](const char* name) {
    return &stages.Add({{"stage", name}}, std::vector(kSeconds.begin(), kSeconds.end()));
  };
  queue_ = stage("queue");
  copy_in_ = stage("copy_in");
  compute_ = stage("compute");
  copy_out_ = stage("copy_out");
  total_ = stage("total");
  batch_rows_ = &family(BuildHistogram(), "batch_rows", "Rows in a batch.").Add({}, PowersOfTwo(16384));
  batch_requests_ = &family(BuildHistogram(), "batch_requests", "Requests in a batch.").Add({}, PowersOfTwo(1024));

  auto& flops = family(BuildCounter(), "flops_total", "2 M N K of the products taken, by the type they were taken in.");
  for (const DType type : kDTypes) flops_[static_cast<size_t>(type)] = &flops.Add({{"type", std::string(Name(type))}});
  auto& bytes = family(BuildCounter(), "batch_bytes_total", "Bytes that batches copied to and from the device.");
  bytes_in_ = &bytes.Add({{"direction", "in"}});
  bytes_out_ = &bytes.Add({{"direction", "out"}});
}

void Metrics::Watch(const std::string& name, const std::string& help, std::function<double()> read) {
  const auto type = name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
  watched_.emplace_back(prometheus::MetricFamily{"gemmserve_" + name, help, type, {{}}}, std::move(read));
}

void Metrics::CountRequest(Method method, absl::StatusCode code) {
  requests_[static_cast<size_t>(method)][std::min(static_cast<size_t>(code), kCodes - 1)]->Increment();
}

void Metrics::ObserveBatch(const BatchReport& batch) {
  Durations queued;
  Durations total;
  std::array<double, kDTypes.size()> flops{};
  int64_t rows = 0;
  int64_t requests = 0;
  int64_t bytes_in = 0;
  int64_t bytes_out = 0;
  const Job* previous = nullptr;
  for (const Piece& piece : batch.pieces) {
    const Job& job = *piece.job;
    if (piece.is_first()) queued.Add(batch.started - job.arrival);
    if (piece.is_last()) total.Add(batch.ended - job.arrival);
    if (std::exchange(previous, &job) != &job) ++requests;
    rows += piece.rows;
    bytes_in += piece.rows * job.row_bytes_in();
    bytes_out += piece.rows * job.row_bytes_out();
    for (const JobLayer& layer : job.layers) {
      const Layout& b = layer.b.stack.first;
      if (!layer.b.weights) bytes_in += b.dense_bytes();
      if (layer.bias && !layer.bias->weights) bytes_in += layer.bias->stack.first.dense_bytes();
      flops[static_cast<size_t>(layer.type)] +=
          2 * static_cast<double>(piece.rows) * static_cast<double>(b.rows * b.cols);
    }
  }
  queued.AddTo(*queue_);
  total.AddTo(*total_);
  if (batch.stages.measured) {
    copy_in_->Observe(batch.stages.copy_in);
    compute_->Observe(batch.stages.compute);
    copy_out_->Observe(batch.stages.copy_out);
  }
  batch_rows_->Observe(static_cast<double>(rows));
  batch_requests_->Observe(static_cast<double>(requests));
  bytes_in_->Increment(static_cast<double>(bytes_in));
  bytes_out_->Increment(static_cast<double>(bytes_out));
  for (size_t type = 0; type < flops.size(); ++type) {
    if (flops[type] > 0) flops_[type]->Increment(flops[type]);
  }
}

std::vector<prometheus::MetricFamily> Metrics::Collect() const {
  std::vector<prometheus::MetricFamily> families = registry_.Collect();
  for (const auto& [family, read] : watched_) {
    prometheus::ClientMetric& metric = families.emplace_back(family).metric.front();
    metric.counter.value = metric.gauge.value = read();
  }
  return families;
}

}  // namespace gemmserve
