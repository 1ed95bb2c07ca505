// How far a result may lie from the exact one. For host and device code.
#pragma once

#include <cmath>
#include <cstdint>

#include "tensor/dtype.h"

namespace gemmserve::testing {

struct Format {
  double unit_roundoff;
  double least;     // The smallest positive value.
  double overflow;  // The least magnitude that rounds to infinity.
};

constexpr Format FormatOf(DType type) {
  if (type == DType::kF16) return {0x1p-11, 0x1p-24, 65520};
  if (type == DType::kBF16) return {0x1p-8, 0x1p-133, 0x1.ffp127};
  if (type == DType::kF32) return {0x1p-24, 0x1p-149, 0x1.ffffffp127};
  return {0x1p-53, 0x1p-1074, INFINITY};
}

// Whether `actual` can be `exact` summed in `sum_type` and rounded once to `output`. NaN passes only for NaN.
//
// `magnitude` is |alpha| * sum |a||b| + |beta * c|. Each of the K additions loses at most one unit in the last place of
// that, since tensor cores truncate; 8 more cover the epilogue and the two-plane form of f32. A magnitude of 0 asks for
// the correctly rounded result.
constexpr bool IsWithinBound(double actual, double exact, double magnitude, int64_t k, DType sum_type, DType output) {
  if (exact != exact) return actual != actual;
  if (actual == exact) return true;
  const Format sum = FormatOf(sum_type);
  const Format out = FormatOf(output);
  const double size = exact < 0 ? -exact : exact;
  if (size == INFINITY) return false;
  const double summing = static_cast<double>(k + 8) * (2 * sum.unit_roundoff * magnitude + sum.least);
  if (actual == (exact < 0 ? -INFINITY : INFINITY)) return size + summing >= out.overflow;
  const double bound = summing + out.unit_roundoff * (size + summing) + out.least / 2;
  return actual - exact <= bound && exact - actual <= bound;
}

}  // namespace gemmserve::testing
