// Test data and an FP64 oracle on the GPU, for matrices too large to check on the host. It shares no code with
// kernels/. All of it runs on the default stream.
#pragma once

#include <cstdint>

#include "tensor/matrix.h"

namespace gemmserve::testing {

enum class Fill : uint8_t {
  kNormal,
  kIntegers,  // From -3 to 3, whose sums are exact in every type of sum.
};

// Element (i, j) depends on the seed, i and j alone.
void FillMatrix(const View& matrix, Fill fill, uint64_t seed);

struct Verdict {
  int64_t wrong = 0;  // Elements outside the bound of error_bound.h.
  int64_t row = 0;    // One of them.
  int64_t col = 0;
  double actual = 0;
  double exact = 0;
  double squared_error = 0;
  double squared_norm = 0;
};

struct Product {
  ConstView a;
  ConstView b;
  ConstView c;
  ConstView d;
  double alpha = 1;
  double beta = 0;
  DType sum_type = DType::kF32;
  bool exact = false;  // The sums have no rounding error.
};

// Compares every element of D.
Verdict Verify(const Product& product);

// The number of elements whose bits differ.
int64_t CountDifferences(const ConstView& left, const ConstView& right);

// The number of bytes in [begin, end), outside the elements of `matrix`, that are not `poison`.
int64_t CountStrayWrites(const std::byte* begin, const std::byte* end, const ConstView& matrix, std::byte poison);

// Reads `bytes` of memory, which pushes whatever else out of the L2 and leaves nothing to write back.
void ReadThrough(const std::byte* data, int64_t bytes);

}  // namespace gemmserve::testing
