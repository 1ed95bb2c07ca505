// The shapes of numpy.matmul, and how a product of any size is cut into requests.
#pragma once

#include <array>
#include <cstdint>

#include "absl/status/statusor.h"
#include "tensor/shape.h"

namespace gemmserve {

// One request: some rows of one product, or several whole ones.
struct Block {
  struct Run {
    int64_t first = 0;
    int64_t count = 1;
  };
  // The matrices of each operand, counted through its leading dimensions.
  Run a, b, c, d;
  int64_t first_row = 0;
  int64_t rows = 0;
};

class Matmul {
 public:
  // INVALID_ARGUMENT, with the shapes, unless they fit.
  static absl::StatusOr<Matmul> Of(const Shape& a, bool transpose_a, const Shape& b, bool transpose_b, const Shape* c);

  const Shape& result() const { return result_; }
  // With one B for all, an A in C's order is one tall matrix, and m() counts all of its rows.
  int64_t m() const { return m_; }
  int64_t n() const { return n_; }
  int64_t k() const { return k_; }

  // For further layers or top-k, which give each row of the result `cols` instead of n().
  absl::Status SetResultCols(int64_t cols);
  int64_t result_cols() const { return result_cols_; }

  // Makes blocks of at most `block_bytes`, or of one row, where a row takes `row_bytes` and sending a matrix of B takes
  // `b_bytes`.
  void Cut(int64_t row_bytes, int64_t b_bytes, int64_t block_bytes);
  // Whether each matrix of B is needed by one block only.
  bool UsesEachBOnce() const { return rows_per_block_ >= m_ && leading_[1] == leading_.back(); }
  int64_t blocks() const;
  Block block(int64_t index) const;

 private:
  Shape result_;
  int64_t m_ = 0;
  int64_t n_ = 0;
  int64_t k_ = 0;
  int64_t result_cols_ = 0;
  // The leading dimensions of A, B, C and the result, all of one rank. Along the last, each has all matrices or one.
  std::array<Shape, 4> leading_;
  int64_t rows_per_block_ = 1;
  int64_t matrices_per_block_ = 1;
};

}  // namespace gemmserve
