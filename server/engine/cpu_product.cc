#include "server/engine/cpu_product.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "server/engine/cpu_layer.h"
#include "server/engine/cpu_rows.h"
#include "tensor/convert.h"

namespace gemmserve {
namespace {

// Rows go through the layers in slices whose sums take at most this much.
constexpr int64_t kSliceBytes = 256 << 20;

View MatrixOf(const Array& array) { return array.stack().first; }

// Copies `from` to `to`, rounding through `type` where that loses something.
absl::Status Convert(const ConstView& from, DType type, const View& to, CpuThreads& threads) {
  if (Promote(from.type, type) != type && type != to.type) {
    ABSL_ASSIGN_OR_RETURN(const Array rounded, Array::Allocate(type, {from.rows, from.cols}, to.order()));
    ABSL_RETURN_IF_ERROR(Convert(from, type, MatrixOf(rounded), threads));
    return Convert(MatrixOf(rounded), type, to, threads);
  }
  if (!to.row_major()) return Convert(from.Transposed(), type, to.Transposed(), threads);
  threads.ForRows(to.rows, to.cols,
                  [&](int64_t first, int64_t count) { ConvertMatrix(from.Rows(first, count), to.Rows(first, count)); });
  return absl::OkStatus();
}

// Whether BLAS can read an operand of products in `type` as it is.
bool IsReady(const Layout& operand, DType type) { return operand.type == type && type == SumType(type); }

// A layer with its operands in the type of its sums.
struct ReadyLayer {
  const ProductLayer* layer;
  ConstView b;
  ConstView bias;
  Array c;  // For all rows of the product.
  std::vector<std::unique_ptr<CpuWeights>> converted;

  absl::StatusOr<ConstView> Find(const Parameter& parameter, DType type, CpuThreads& threads) {
    if (parameter.weights != nullptr) return static_cast<const CpuWeights&>(*parameter.weights)[parameter.index];
    // A bias must have no gaps between its values.
    const ConstView& matrix = parameter.matrix;
    if (IsReady(matrix, type) && (matrix.cols > 1 || matrix.row_stride == 1)) return matrix;
    ABSL_ASSIGN_OR_RETURN(converted.emplace_back(), CpuWeights::Of({matrix}, type, threads));
    return (*converted.back())[0];
  }
};

// One matrix of each part, below each other, for products in `type`.
absl::StatusOr<Array> StackParts(const Product& product, auto matrix_of, DType type, Order order, CpuThreads& threads) {
  ABSL_ASSIGN_OR_RETURN(Array all,
                        Array::Allocate(SumType(type), {product.rows(), matrix_of(product.parts[0]).cols}, order));
  int64_t row = 0;
  for (const Rows& part : product.parts) {
    const View rows = MatrixOf(all).Rows(std::exchange(row, row + part.a.rows), part.a.rows);
    ABSL_RETURN_IF_ERROR(Convert(matrix_of(part), type, rows, threads));
  }
  return all;
}

absl::Status MakeReady(const Product& product, size_t index, CpuThreads& threads, ReadyLayer& ready) {
  const ProductLayer& layer = product.layers[index];
  ready.layer = &layer;
  ABSL_ASSIGN_OR_RETURN(ready.b, ready.Find(layer.b, layer.type, threads));
  if (layer.bias) {
    ABSL_ASSIGN_OR_RETURN(ready.bias, ready.Find(*layer.bias, SumType(layer.type), threads));
  }
  if (layer.beta == 0) return absl::OkStatus();
  auto c_of = [index](const Rows& part) { return part.c[index]; };
  ABSL_ASSIGN_OR_RETURN(ready.c, StackParts(product, c_of, SumType(layer.type), Order::kRowMajor, threads));
  return absl::OkStatus();
}

// The last layer's values, before they are rounded.
absl::StatusOr<Array> RunLayers(std::span<const ReadyLayer> layers, ConstView a, int64_t first, CpuThreads& threads) {
  Array sums;
  Array next_a;
  for (const ReadyLayer& ready : layers) {
    const DType type = ready.layer->type;
    if (&ready != layers.data()) {
      ABSL_ASSIGN_OR_RETURN(const Array result, Array::Allocate((&ready - 1)->layer->result, sums.shape));
      ABSL_ASSIGN_OR_RETURN(next_a, Array::Allocate(SumType(type), sums.shape));
      ABSL_RETURN_IF_ERROR(Convert(MatrixOf(sums), result.type, MatrixOf(result), threads));
      ABSL_RETURN_IF_ERROR(Convert(MatrixOf(result), type, MatrixOf(next_a), threads));
      a = MatrixOf(next_a);
    }
    ABSL_ASSIGN_OR_RETURN(sums, Array::Allocate(SumType(type), {a.rows, ready.b.cols}));
    const View c = ready.layer->beta != 0 ? MatrixOf(ready.c).Rows(first, a.rows) : View();
    ApplyLayer(*ready.layer, {a, ready.b, c, ready.bias, MatrixOf(sums)}, threads);
  }
  return sums;
}

// Gives `part` its rows from `first` on.
absl::Status Deliver(const ConstView& sums, const Rows& part, int64_t first, CpuThreads& threads) {
  if (part.indices == nullptr) return Convert(sums, part.d.type, part.d.Rows(first, sums.rows), threads);
  const int64_t k = part.d.cols;
  WithSumType(sums.type, [&]<typename T>(T) {
    threads.ForRows(sums.rows, 2 * sums.cols + 1000 * k, [&](int64_t begin, int64_t count) {
      std::vector<T> values(k);
      // Others may write to shared memory, so indices are never read back from there.
      std::vector<int64_t> columns(k);
      for (int64_t i = begin; i < begin + count; ++i) {
        SelectRow<T>({reinterpret_cast<const T*>(sums.At(i, 0)), static_cast<size_t>(sums.cols)}, values, columns);
        ConvertMatrix({Layout::Of(sums.type, 1, k), reinterpret_cast<std::byte*>(values.data())},
                      part.d.Rows(first + i, 1));
        std::ranges::copy(columns, part.indices + (first + i) * k);
      }
    });
  });
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<CpuWeights>> CpuWeights::Of(const ConstStack& b, DType type, CpuThreads& threads) {
  auto weights = std::make_unique<CpuWeights>();
  ABSL_ASSIGN_OR_RETURN(weights->memory_, Array::Allocate(SumType(type), {b.count, b.first.rows, b.first.cols}));
  weights->stack_ = weights->memory_.stack();
  weights->stack_.first = {Layout::Of(SumType(type), b.first.rows, b.first.cols, b.first.order()),
                           weights->memory_.data.get()};
  for (int64_t i = 0; i < b.count && !b.first.empty(); ++i) {
    ABSL_RETURN_IF_ERROR(Convert(b[i], type, weights->stack_[i], threads));
  }
  return weights;
}

absl::Status RunOnCpu(const Product& product, CpuThreads& threads, StageSeconds& seconds) {
  absl::Time mark = absl::Now();
  auto charge = [&mark](double& stage) {
    const absl::Time now = absl::Now();
    stage += absl::ToDoubleSeconds(now - std::exchange(mark, now));
  };

  std::vector<ReadyLayer> layers(product.layers.size());
  int64_t row_bytes = 1;
  for (size_t i = 0; i < layers.size(); ++i) {
    ABSL_RETURN_IF_ERROR(MakeReady(product, i, threads, layers[i]));
    row_bytes = std::max(row_bytes, layers[i].b.cols * SizeOf(layers[i].b.type));
  }
  const DType type = product.layers[0].type;
  const int64_t rows = product.rows();
  ConstView a = product.parts[0].a;
  Array stacked;
  if (product.parts.size() > 1 || !IsReady(a, type)) {
    ABSL_ASSIGN_OR_RETURN(stacked,
                          StackParts(product, [](const Rows& part) { return part.a; }, type, a.order(), threads));
    a = MatrixOf(stacked);
  }
  charge(seconds.copy_in);

  const Rows* part = product.parts.data();
  int64_t delivered = 0;  // Of that part.
  const int64_t slice = std::max<int64_t>(1, kSliceBytes / row_bytes);
  for (int64_t first = 0; first < rows; first += slice) {
    const int64_t count = std::min(slice, rows - first);
    ABSL_ASSIGN_OR_RETURN(const Array sums, RunLayers(layers, a.Rows(first, count), first, threads));
    charge(seconds.compute);
    for (int64_t row = 0; row < count;) {
      const int64_t taken = std::min(count - row, part->d.rows - delivered);
      ABSL_RETURN_IF_ERROR(Deliver(MatrixOf(sums).Rows(row, taken), *part, delivered, threads));
      row += taken;
      delivered = (delivered + taken) % part->d.rows;
      if (delivered == 0) ++part;
    }
    charge(product.has_top_k() ? seconds.compute : seconds.copy_out);
  }
  return absl::OkStatus();
}

}  // namespace gemmserve
