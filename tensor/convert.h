// Copies between host matrices of any type and order. Elements need not be aligned.
#pragma once

#include <cstdint>

#include "tensor/matrix.h"

namespace gemmserve {

// The shapes are the same. Each element is rounded once, to nearest.
void ConvertMatrix(ConstView from, View to);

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

}  // namespace gemmserve
