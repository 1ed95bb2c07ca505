#include "client/cpp/matmul.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

Shape Leading(const Shape& shape, size_t trailing) {
  return {shape.begin(), shape.end() - static_cast<ptrdiff_t>(std::min(trailing, shape.size()))};
}

// Rows and columns after any transposition. A vector is a row if it comes first, and a column if it comes second.
std::pair<int64_t, int64_t> Sides(const Shape& shape, bool transpose, bool first) {
  if (shape.size() == 1)
    return first ? std::pair<int64_t, int64_t>(1, shape[0]) : std::pair<int64_t, int64_t>(shape[0], 1);
  const std::pair sides(shape[shape.size() - 2], shape.back());
  return transpose ? std::pair(sides.second, sides.first) : sides;
}

// Joins the last two dimensions while every operand has all of both, or one of both.
void JoinDimensions(std::array<Shape, 4>& leading) {
  const Shape& full = leading.back();
  for (size_t rank = full.size(); rank > 1; --rank) {
    const bool joinable = std::ranges::all_of(leading, [&](const Shape& shape) {
      const int64_t both = shape[rank - 2] * shape[rank - 1];
      return both == 1 || both == full[rank - 2] * full[rank - 1];
    });
    if (!joinable) return;
    for (Shape& shape : leading) {
      shape[rank - 2] *= shape.back();
      shape.pop_back();
    }
  }
}

}  // namespace

absl::StatusOr<Matmul> Matmul::Of(const Shape& a, bool transpose_a, const Shape& b, bool transpose_b, const Shape* c) {
  auto misfit = [&](const auto&... why) {
    return absl::InvalidArgumentError(absl::StrCat("cannot multiply A ", FormatShape(a),
                                                   transpose_a ? " transposed" : "", " by B ", FormatShape(b),
                                                   transpose_b ? " transposed" : "", ": ", why...));
  };
  if (a.empty() || b.empty()) return misfit("a scalar is not a matrix");
  const auto [m, k] = Sides(a, transpose_a, true);
  const auto [depth, n] = Sides(b, transpose_b, false);
  if (k != depth) {
    std::string hint;
    if (b.size() > 1 && k == n) {
      hint = transpose_b ? "; they would fit without transposing B" : "; they would fit with B transposed";
    } else if (a.size() > 1 && m == depth) {
      hint = transpose_a ? "; they would fit without transposing A" : "; they would fit with A transposed";
    }
    return misfit("A has ", k, " columns and B has ", depth, " rows", hint);
  }

  Matmul matmul;
  matmul.m_ = m;
  matmul.n_ = matmul.result_cols_ = n;
  matmul.k_ = k;
  auto& [of_a, of_b, of_c, of_d] = matmul.leading_;
  const size_t matrix_rank = (a.size() > 1 ? 1 : 0) + (b.size() > 1 ? 1 : 0);
  of_a = Leading(a, 2);
  of_b = Leading(b, 2);
  if (c != nullptr) of_c = Leading(*c, matrix_rank);
  const size_t rank = std::max(of_a.size(), of_b.size());
  bool c_fits = of_c.size() <= rank;
  for (Shape& shape : matmul.leading_) shape.insert(shape.begin(), rank - std::min(rank, shape.size()), 1);
  for (size_t i = 0; i < rank; ++i) {
    if (of_a[i] != of_b[i] && of_a[i] != 1 && of_b[i] != 1) return misfit("their leading dimensions do not broadcast");
    of_d[i] = of_a[i] == 1 ? of_b[i] : of_a[i];
    c_fits &= of_c[i] == 1 || of_c[i] == of_d[i];
  }
  matmul.result_ = of_d;
  if (a.size() > 1) matmul.result_.push_back(m);
  if (b.size() > 1) matmul.result_.push_back(n);
  if (!CheckedProduct(matmul.result_, 8)) return misfit("the result would have more than 2^62 bytes");
  if (c != nullptr &&
      (!c_fits || !std::ranges::equal(*c | std::views::reverse | std::views::take(matrix_rank),
                                      matmul.result_ | std::views::reverse | std::views::take(matrix_rank)))) {
    return misfit("C is ", FormatShape(*c), " and the result ", FormatShape(matmul.result_));
  }

  JoinDimensions(matmul.leading_);
  if (rank == 0 || (of_d.size() == 1 && of_b[0] == 1 && !transpose_a && (c == nullptr || of_c == of_d))) {
    matmul.m_ *= rank == 0 ? 1 : of_d[0];
    for (Shape& shape : matmul.leading_) shape.assign(1, 1);
  }
  return matmul;
}

absl::Status Matmul::SetResultCols(int64_t cols) {
  if (cols == n_) return absl::OkStatus();
  result_.back() = result_cols_ = cols;
  if (CheckedProduct(result_, 8)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("a result of ", FormatShape(result_), " has more than 2^62 bytes"));
}

void Matmul::Cut(int64_t row_bytes, int64_t b_bytes, int64_t block_bytes) {
  const int64_t rows = std::max<int64_t>(1, block_bytes / std::max<int64_t>(1, row_bytes));
  rows_per_block_ = std::min(rows, std::max<int64_t>(1, m_));
  const int64_t matrix_bytes = rows_per_block_ * row_bytes + (UsesEachBOnce() ? b_bytes : 0);
  matrices_per_block_ = std::max<int64_t>(1, block_bytes / std::max<int64_t>(1, matrix_bytes));
}

int64_t Matmul::blocks() const {
  const Shape& full = leading_.back();
  if (CheckedProduct(result_) == 0) return 0;
  return CheckedProduct(full).value_or(0) / full.back() * CeilDiv(full.back(), matrices_per_block_) *
         CeilDiv(m_, rows_per_block_);
}

Block Matmul::block(int64_t index) const {
  const Shape& full = leading_.back();
  const int64_t row_blocks = CeilDiv(m_, rows_per_block_);
  const int64_t runs = CeilDiv(full.back(), matrices_per_block_);
  const int64_t first_row = index % row_blocks * rows_per_block_;
  const int64_t first = index / row_blocks % runs * matrices_per_block_;
  auto run = [&](const Shape& shape) {
    Block::Run result =
        shape.back() == 1 ? Block::Run() : Block::Run{first, std::min(matrices_per_block_, full.back() - first)};
    int64_t outer = index / row_blocks / runs;
    int64_t stride = shape.back();
    for (size_t i = full.size() - 1; i-- > 0; outer /= full[i], stride *= shape[i]) {
      result.first += outer % full[i] % shape[i] * stride;
    }
    return result;
  };
  return {run(leading_[0]), run(leading_[1]), run(leading_[2]),
          run(full),        first_row,        std::min(rows_per_block_, m_ - first_row)};
}

}  // namespace gemmserve
