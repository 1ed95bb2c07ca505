#include "server/engine/cpu_engine.h"

#include <cblas.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/engine/cpu_product.h"

namespace gemmserve {
namespace {

// How many threads OpenBLAS would use, which follows the process's cores and OPENBLAS_NUM_THREADS. From now on it uses
// only its caller's.
int TakeOverFromOpenBlas() {
  // It has working memory for a limited number of callers.
  static const int count = std::min(openblas_get_num_threads(), 64);
  openblas_set_num_threads(1);
  return count;
}

class CpuEngine : public Engine {
 public:
  explicit CpuEngine(Array staging) : staging_(std::move(staging)) {}

  const EngineInfo& info() const override { return info_; }
  std::span<std::byte> staging() override { return {staging_.data.get(), static_cast<size_t>(staging_.bytes())}; }
  int64_t MemoryInUse() const override { return 0; }
  absl::StatusOr<std::shared_ptr<void>> Pin(std::span<std::byte> /*memory*/) override { return nullptr; }

  int64_t WeightBytes(const ConstStack& b, DType type) const override {
    return b.count * b.first.rows * b.first.cols * SizeOf(SumType(type));
  }

  absl::StatusOr<std::unique_ptr<Weights>> Load(const ConstStack& b, DType type, ByteSource source,
                                                std::span<std::byte> /*buffer*/) override {
    ABSL_ASSIGN_OR_RETURN(const Array raw, Array::Allocate(b.first.type, {b.span_bytes() / SizeOf(b.first.type)}));
    ABSL_RETURN_IF_ERROR(source({raw.data.get(), static_cast<size_t>(raw.bytes())}));
    return CpuWeights::Of({{b.first.layout(), raw.data.get()}, b.count, b.stride_bytes}, type, threads_);
  }

  absl::StatusOr<StageSeconds> Run(int /*lane*/, std::span<const Product> batch) override {
    StageSeconds seconds;
    for (const Product& product : batch) ABSL_RETURN_IF_ERROR(RunOnCpu(product, threads_, seconds));
    return seconds;
  }

 private:
  CpuThreads threads_{TakeOverFromOpenBlas()};
  // One product is spread over every core. A second lane uses the cores that it leaves idle.
  EngineInfo info_{.device = "cpu",
                   .device_name = absl::StrCat(threads_.count(), " threads, ", openblas_get_corename()),
                   .kernels = "openblas",
                   .weight_budget_bytes = sysconf(_SC_PHYS_PAGES) / 2 * sysconf(_SC_PAGESIZE),
                   .lanes = 2};
  Array staging_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> MakeCpuEngine(int64_t staging_bytes) {
  ABSL_ASSIGN_OR_RETURN(Array staging, Array::Allocate(DType::kF64, {staging_bytes / SizeOf(DType::kF64)}));
  return std::make_unique<CpuEngine>(std::move(staging));
}

}  // namespace gemmserve
