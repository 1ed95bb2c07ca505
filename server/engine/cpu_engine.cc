#include "server/engine/cpu_engine.h"

#include <cblas.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <type_traits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "tensor/array.h"
#include "tensor/convert.h"

namespace gemmserve {
namespace {

// Copies `from` to `to`, which has the type of the sums, rounding through `type` where that loses something.
absl::Status ConvertOperand(const ConstView& from, DType type, const View& to) {
  if (Promote(from.type, type) == type) {
    ConvertMatrix(from, to);
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(const Array rounded, Array::Allocate(type, {from.rows, from.cols}, to.order()));
  ConvertMatrix(from, rounded.stack().first);
  ConvertMatrix(rounded.stack().first, to);
  return absl::OkStatus();
}

// BLAS reads either order, so matrices keep theirs.
class CpuWeights : public Weights {
 public:
  static absl::StatusOr<std::unique_ptr<CpuWeights>> Of(const ConstStack& b, DType type) {
    auto weights = std::make_unique<CpuWeights>();
    ABSL_ASSIGN_OR_RETURN(weights->memory_, Array::Allocate(SumType(type), {b.count, b.first.rows, b.first.cols}));
    weights->stack_ = weights->memory_.stack();
    weights->stack_.first = {Layout::Of(SumType(type), b.first.rows, b.first.cols, b.first.order()),
                             weights->memory_.data.get()};
    for (int64_t i = 0; i < b.count && !b.first.empty(); ++i) {
      ABSL_RETURN_IF_ERROR(ConvertOperand(b[i], type, weights->stack_[i]));
    }
    return weights;
  }

  ConstView operator[](int64_t index) const { return stack_[index]; }

 private:
  Array memory_;
  Stack stack_;
};

// sums = A * B, where the sums are row-major. BLAS is not given alpha, since with 0 it would skip NaNs.
template <typename T>
void Multiply(const ConstView& a, const ConstView& b, T* sums) {
  const auto m = static_cast<int>(a.rows);
  const auto n = static_cast<int>(b.cols);
  const auto k = static_cast<int>(a.cols);
  if (k == 0) {
    std::fill_n(sums, a.rows * b.cols, 0);
    return;
  }
  auto operation = [](const ConstView& matrix) { return matrix.row_major() ? CblasNoTrans : CblasTrans; };
  const auto gemm = std::get<std::is_same_v<T, float> ? 0 : 1>(std::pair(cblas_sgemm, cblas_dgemm));
  gemm(CblasRowMajor, operation(a), operation(b), m, n, k, 1, reinterpret_cast<const T*>(a.data),
       static_cast<int>(a.line_stride()), reinterpret_cast<const T*>(b.data), static_cast<int>(b.line_stride()), 0,
       sums, n);
}

template <typename T>
absl::Status RunProduct(const Product& product, StageSeconds& seconds) {
  const DType sum_type = SumType(product.type);
  const Rows& first = product.parts[0];
  const int64_t rows = product.rows();
  absl::Time mark = absl::Now();
  auto charge = [&mark](double& stage) {
    const absl::Time now = absl::Now();
    stage += absl::ToDoubleSeconds(now - std::exchange(mark, now));
  };

  std::unique_ptr<CpuWeights> inline_b;
  if (product.weights == nullptr) {
    ABSL_ASSIGN_OR_RETURN(inline_b, CpuWeights::Of({product.inline_b}, product.type));
  }
  const ConstView b = inline_b ? (*inline_b)[0] : static_cast<const CpuWeights&>(*product.weights)[product.index];
  ABSL_ASSIGN_OR_RETURN(const Array a, Array::Allocate(sum_type, {rows, b.rows}, first.a.order()));
  ABSL_ASSIGN_OR_RETURN(const Array c, Array::Allocate(sum_type, {product.beta != 0 ? rows : 0, b.cols}));
  ABSL_ASSIGN_OR_RETURN(const Array d, Array::Allocate(sum_type, {rows, b.cols}));
  int64_t row = 0;
  for (const Rows& part : product.parts) {
    ABSL_RETURN_IF_ERROR(ConvertOperand(part.a, product.type, a.stack().first.Rows(row, part.a.rows)));
    if (product.beta != 0) ConvertMatrix(part.c, c.stack().first.Rows(row, part.a.rows));
    row += part.a.rows;
  }
  charge(seconds.copy_in);

  T* sums = reinterpret_cast<T*>(d.data.get());
  const T* addends = reinterpret_cast<const T*>(c.data.get());
  const auto alpha = static_cast<T>(product.alpha);
  const auto beta = static_cast<T>(product.beta);
  Multiply(a.stack().first, b, sums);
  if (product.alpha != 1 || product.beta != 0) {
    for (int64_t i = 0; i < rows * b.cols; ++i)
      sums[i] = std::fma(alpha, sums[i], product.beta != 0 ? beta * addends[i] : 0);
  }
  charge(seconds.compute);

  row = 0;
  for (const Rows& part : product.parts) {
    ConvertMatrix(d.stack().first.Rows(row, part.d.rows), part.d);
    row += part.d.rows;
  }
  charge(seconds.copy_out);
  return absl::OkStatus();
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
    return CpuWeights::Of({{b.first.layout(), raw.data.get()}, b.count, b.stride_bytes}, type);
  }

  absl::StatusOr<StageSeconds> Run(int /*lane*/, std::span<const Product> batch) override {
    StageSeconds seconds;
    for (const Product& product : batch) {
      ABSL_RETURN_IF_ERROR(product.type == DType::kF64 ? RunProduct<double>(product, seconds)
                                                       : RunProduct<float>(product, seconds));
    }
    return seconds;
  }

 private:
  // OpenBLAS spreads one product over every core. A second lane converts and replies meanwhile.
  EngineInfo info_{.device = "cpu",
                   .device_name = absl::StrCat(openblas_get_num_threads(), " threads, ", openblas_get_corename()),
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
