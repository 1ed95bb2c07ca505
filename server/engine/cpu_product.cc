#include "server/engine/cpu_product.h"

#include <cblas.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "server/engine/cpu_rows.h"
#include "tensor/activation_math.h"
#include "tensor/convert.h"

namespace gemmserve {
namespace {

// Rows go through the layers in slices whose sums take at most this much.
constexpr int64_t kSliceBytes = 256 << 20;

View MatrixOf(const Array& array) { return array.stack().first; }

// Copies `from` to `to`, which has the type of the sums, rounding through `type` where that loses something.
absl::Status ConvertOperand(const ConstView& from, DType type, const View& to) {
  if (Promote(from.type, type) == type) {
    ConvertMatrix(from, to);
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(const Array rounded, Array::Allocate(type, {from.rows, from.cols}, to.order()));
  ConvertMatrix(from, MatrixOf(rounded));
  ConvertMatrix(MatrixOf(rounded), to);
  return absl::OkStatus();
}

// sums = A * B, where the sums are row-major. BLAS is not given alpha, since with 0 it would skip NaNs.
template <typename T>
void Multiply(const ConstView& a, const ConstView& b, T* sums) {
  const auto m = static_cast<int>(a.rows);
  const auto n = static_cast<int>(b.cols);
  const auto k = static_cast<int>(a.cols);
  if (k == 0 || n == 0) {
    std::fill_n(sums, a.rows * b.cols, 0);
    return;
  }
  auto operation = [](const ConstView& matrix) { return matrix.row_major() ? CblasNoTrans : CblasTrans; };
  const auto gemm = std::get<std::is_same_v<T, float> ? 0 : 1>(std::pair(cblas_sgemm, cblas_dgemm));
  gemm(CblasRowMajor, operation(a), operation(b), m, n, k, 1, reinterpret_cast<const T*>(a.data),
       static_cast<int>(a.line_stride()), reinterpret_cast<const T*>(b.data), static_cast<int>(b.line_stride()), 0,
       sums, n);
}

// A layer with its operands in the type of its sums.
struct ReadyLayer {
  const ProductLayer* layer;
  ConstView b;
  ConstView bias;
  Array c;  // For all rows of the product.
  std::vector<std::unique_ptr<CpuWeights>> converted;

  absl::StatusOr<ConstView> Find(const Parameter& parameter, DType type) {
    if (parameter.weights != nullptr) return static_cast<const CpuWeights&>(*parameter.weights)[parameter.index];
    ABSL_ASSIGN_OR_RETURN(converted.emplace_back(), CpuWeights::Of({parameter.matrix}, type));
    return (*converted.back())[0];
  }

  // `a` is the rows from `first` on.
  template <typename T>
  void Apply(const ConstView& a, int64_t first, T* sums) const {
    Multiply(a, b, sums);
    const auto alpha = static_cast<T>(layer->alpha);
    const auto beta = static_cast<T>(layer->beta);
    const bool has_c = layer->beta != 0;
    const T* biases = reinterpret_cast<const T*>(bias.data);
    for (int64_t i = 0; i < a.rows; ++i) {
      const std::span<T> row(sums + i * b.cols, b.cols);
      const T* addends = has_c ? reinterpret_cast<const T*>(MatrixOf(c).At(first + i, 0)) : nullptr;
      for (int64_t j = 0; j < b.cols && (alpha != 1 || has_c || layer->bias); ++j) {
        const T addend = layer->bias ? biases[j] : 0;
        row[j] = std::fma(alpha, row[j], has_c ? std::fma(beta, addends[j], addend) : addend);
      }
      WithActivation(layer->activation, [row](auto activate) { std::ranges::transform(row, row.begin(), activate); });
      if (layer->normalize) NormalizeRow(row);
    }
  }
};

absl::StatusOr<ReadyLayer> MakeReady(const Product& product, size_t index) {
  const ProductLayer& layer = product.layers[index];
  ReadyLayer ready{&layer};
  ABSL_ASSIGN_OR_RETURN(ready.b, ready.Find(layer.b, layer.type));
  if (layer.bias) {
    ABSL_ASSIGN_OR_RETURN(ready.bias, ready.Find(*layer.bias, SumType(layer.type)));
  }
  if (layer.beta == 0) return ready;
  ABSL_ASSIGN_OR_RETURN(ready.c, Array::Allocate(SumType(layer.type), {product.rows(), ready.b.cols}));
  int64_t row = 0;
  for (const Rows& part : product.parts) {
    ConvertMatrix(part.c[index], MatrixOf(ready.c).Rows(std::exchange(row, row + part.a.rows), part.a.rows));
  }
  return ready;
}

// Calls `body(T())` with the C++ type of sums in `type`.
void WithSumType(DType type, auto body) {
  if (type == DType::kF64) {
    body(0.0);
  } else {
    body(0.0F);
  }
}

// The last layer's values, before they are rounded.
absl::StatusOr<Array> RunLayers(std::span<const ReadyLayer> layers, ConstView a, int64_t first) {
  Array sums;
  Array next_a;
  for (const ReadyLayer& ready : layers) {
    const DType type = ready.layer->type;
    if (&ready != layers.data()) {
      ABSL_ASSIGN_OR_RETURN(const Array result, Array::Allocate((&ready - 1)->layer->result, sums.shape));
      ABSL_ASSIGN_OR_RETURN(next_a, Array::Allocate(SumType(type), sums.shape));
      ConvertMatrix(MatrixOf(sums), MatrixOf(result));
      ABSL_RETURN_IF_ERROR(ConvertOperand(MatrixOf(result), type, MatrixOf(next_a)));
      a = MatrixOf(next_a);
    }
    ABSL_ASSIGN_OR_RETURN(sums, Array::Allocate(SumType(type), {a.rows, ready.b.cols}));
    WithSumType(type, [&]<typename T>(T) { ready.Apply(a, first, reinterpret_cast<T*>(sums.data.get())); });
  }
  return sums;
}

// Gives `part` its rows from `first` on.
void Deliver(const ConstView& sums, const Rows& part, int64_t first) {
  if (part.indices == nullptr) return ConvertMatrix(sums, part.d.Rows(first, sums.rows));
  WithSumType(sums.type, [&]<typename T>(T) {
    const int64_t k = part.d.cols;
    std::vector<T> values(k);
    // Others may write to shared memory, so indices are never read back from there.
    std::vector<int64_t> columns(k);
    for (int64_t i = 0; i < sums.rows; ++i) {
      SelectRow<T>({reinterpret_cast<const T*>(sums.At(i, 0)), static_cast<size_t>(sums.cols)}, values, columns);
      ConvertMatrix({Layout::Of(sums.type, 1, k), reinterpret_cast<std::byte*>(values.data())},
                    part.d.Rows(first + i, 1));
      std::ranges::copy(columns, part.indices + (first + i) * k);
    }
  });
}

}  // namespace

absl::StatusOr<std::unique_ptr<CpuWeights>> CpuWeights::Of(const ConstStack& b, DType type) {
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

absl::Status RunOnCpu(const Product& product, StageSeconds& seconds) {
  absl::Time mark = absl::Now();
  auto charge = [&mark](double& stage) {
    const absl::Time now = absl::Now();
    stage += absl::ToDoubleSeconds(now - std::exchange(mark, now));
  };

  std::vector<ReadyLayer> layers(product.layers.size());
  int64_t row_bytes = 1;
  for (size_t i = 0; i < layers.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(layers[i], MakeReady(product, i));
    row_bytes = std::max(row_bytes, layers[i].b.cols * SizeOf(layers[i].b.type));
  }
  const DType type = product.layers[0].type;
  const int64_t rows = product.rows();
  ABSL_ASSIGN_OR_RETURN(const Array a,
                        Array::Allocate(SumType(type), {rows, layers[0].b.rows}, product.parts[0].a.order()));
  int64_t row = 0;
  for (const Rows& part : product.parts) {
    ABSL_RETURN_IF_ERROR(
        ConvertOperand(part.a, type, MatrixOf(a).Rows(std::exchange(row, row + part.a.rows), part.a.rows)));
  }
  charge(seconds.copy_in);

  const Rows* part = product.parts.data();
  int64_t delivered = 0;  // Of that part.
  const int64_t slice = std::max<int64_t>(1, kSliceBytes / row_bytes);
  for (int64_t first = 0; first < rows; first += slice) {
    const int64_t count = std::min(slice, rows - first);
    ABSL_ASSIGN_OR_RETURN(const Array sums, RunLayers(layers, MatrixOf(a).Rows(first, count), first));
    charge(seconds.compute);
    for (row = 0; row < count;) {
      const int64_t taken = std::min(count - row, part->d.rows - delivered);
      Deliver(MatrixOf(sums).Rows(row, taken), *part, delivered);
      row += taken;
      delivered = (delivered + taken) % part->d.rows;
      if (delivered == 0) ++part;
    }
    charge(product.has_top_k() ? seconds.compute : seconds.copy_out);
  }
  return absl::OkStatus();
}

}  // namespace gemmserve
