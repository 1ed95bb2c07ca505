// Single elements of host matrices of any type.
#pragma once

#include <cstdint>

#include "tensor/convert.h"

namespace gemmserve::testing {

inline double ReadElement(const ConstView& matrix, int64_t row, int64_t col) {
  double value = 0;
  ConvertMatrix(matrix.Rows(row, 1).Cols(col, 1),
                {Layout::Of(DType::kF64, 1, 1), reinterpret_cast<std::byte*>(&value)});
  return value;
}

inline void WriteElement(const View& matrix, int64_t row, int64_t col, double value) {
  ConvertMatrix({Layout::Of(DType::kF64, 1, 1), reinterpret_cast<std::byte*>(&value)},
                matrix.Rows(row, 1).Cols(col, 1));
}

}  // namespace gemmserve::testing
