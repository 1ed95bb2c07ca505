#include "server/engine/cpu_layer.h"

#include <cblas.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <type_traits>
#include <utility>

#include "server/engine/cpu_rows.h"
#include "tensor/activation_math.h"

namespace gemmserve {
namespace {

// Copying an element of an operand, as BLAS does, takes as long as this many multiply-adds.
constexpr int64_t kMultiplyAddsPerElement = 16;
// Tiles start on a multiple of this many columns, so that threads share few cache lines.
constexpr int64_t kColumnUnit = 16;

// BLAS is not given alpha, since with 0 it would skip NaNs.
template <typename T>
void Multiply(const ConstView& a, const ConstView& b, const View& sums) {
  const auto m = static_cast<int>(a.rows);
  const auto n = static_cast<int>(b.cols);
  const auto k = static_cast<int>(a.cols);
  const auto* left = reinterpret_cast<const T*>(a.data);
  const auto* right = reinterpret_cast<const T*>(b.data);
  auto* to = reinterpret_cast<T*>(sums.data);
  const auto b_stride = static_cast<int>(b.line_stride());
  constexpr int kWhich = std::is_same_v<T, float> ? 0 : 1;
  if (k == 0 || m == 1) {
    for (int row = 0; row < m; ++row) std::fill_n(to + row * sums.row_stride, n, 0);
    if (k == 0) return;
    // gemm would first copy all of B. Some gemv kernels scale what the result held, NaNs too, when beta is 0.
    std::get<kWhich>(std::pair(cblas_sgemv, cblas_dgemv))(b.row_major() ? CblasRowMajor : CblasColMajor, CblasTrans, k,
                                                          n, 1, right, b_stride, left,
                                                          static_cast<int>(a.row_major() ? 1 : a.col_stride), 1, to, 1);
    return;
  }
  auto operation = [](const ConstView& matrix) { return matrix.row_major() ? CblasNoTrans : CblasTrans; };
  std::get<kWhich>(std::pair(cblas_sgemm, cblas_dgemm))(CblasRowMajor, operation(a), operation(b), m, n, k, 1, left,
                                                        static_cast<int>(a.line_stride()), right, b_stride, 0, to,
                                                        static_cast<int>(sums.row_stride));
}

template <typename T>
void Finish(const Arithmetic& layer, const LayerMatrices& tile) {
  const auto alpha = static_cast<T>(layer.alpha);
  const auto beta = static_cast<T>(layer.beta);
  const auto* bias = reinterpret_cast<const T*>(tile.bias.data);
  for (int64_t i = 0; i < tile.sums.rows; ++i) {
    const std::span<T> row(reinterpret_cast<T*>(tile.sums.At(i, 0)), tile.sums.cols);
    const T* c = layer.beta != 0 ? reinterpret_cast<const T*>(tile.c.At(i, 0)) : nullptr;
    if (alpha != 1 || c != nullptr || bias != nullptr) {
      for (size_t j = 0; j < row.size(); ++j) {
        const T addend = bias != nullptr ? bias[j] : 0;
        row[j] = std::fma(alpha, row[j], c != nullptr ? std::fma(beta, c[j], addend) : addend);
      }
    }
    WithActivation(layer.activation, [row](auto activate) { std::ranges::transform(row, row.begin(), activate); });
  }
}

// The same, in vectors.
template <typename T>
[[gnu::target("avx2,fma"), gnu::flatten]] void FinishWithFma(const Arithmetic& layer, const LayerMatrices& tile) {
  Finish<T>(layer, tile);
}

// Into how many parts to cut the rows, so that the largest of at most `parts` tiles takes the least time.
int PartsDown(int64_t rows, int64_t column_units, int parts) {
  auto time = [&](int down) {
    const int64_t height = CeilDiv(rows, down);
    const int64_t width = kColumnUnit * CeilDiv(column_units, parts / down);
    return height * width + kMultiplyAddsPerElement * (height + width);
  };
  int best = 1;
  for (int down = 2; down <= parts; ++down) best = time(down) < time(best) ? down : best;
  return best;
}

}  // namespace

void ApplyLayer(const Arithmetic& layer, const LayerMatrices& matrices, CpuThreads& threads) {
  const View& sums = matrices.sums;
  if (sums.empty()) return;
  const int64_t depth = matrices.a.cols;
  const int parts = threads.PartsFor(sums.cols * (depth + sums.rows * (1 + depth / kMultiplyAddsPerElement)));
  const int64_t units = CeilDiv(sums.cols, kColumnUnit);
  const int down = PartsDown(sums.rows, units, parts);
  const int across = parts / down;
  WithSumType(layer.type, [&]<typename T>(T) {
    threads.ForEach(down * across, [&](int part) {
      const int64_t top = sums.rows * (part / across) / down;
      const int64_t rows = sums.rows * (part / across + 1) / down - top;
      const int64_t left = units * (part % across) / across * kColumnUnit;
      const int64_t cols = std::min(sums.cols, units * (part % across + 1) / across * kColumnUnit) - left;
      if (rows == 0 || cols == 0) return;
      const LayerMatrices tile{.a = matrices.a.Rows(top, rows),
                               .b = matrices.b.Cols(left, cols),
                               .c = layer.beta != 0 ? matrices.c.Rows(top, rows).Cols(left, cols) : ConstView(),
                               .bias = matrices.bias.data != nullptr ? matrices.bias.Rows(left, cols) : ConstView(),
                               .sums = sums.Rows(top, rows).Cols(left, cols)};
      Multiply<T>(tile.a, tile.b, tile.sums);
      (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? FinishWithFma<T> : Finish<T>)(layer, tile);
    });
    if (!layer.normalize) return;
    threads.ForRows(sums.rows, 8 * sums.cols, [&](int64_t first, int64_t count) {
      for (int64_t i = first; i < first + count; ++i)
        NormalizeRow(std::span(reinterpret_cast<T*>(sums.At(i, 0)), sums.cols));
    });
  });
}

}  // namespace gemmserve
