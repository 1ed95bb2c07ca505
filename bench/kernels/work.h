// The shapes, types and orders of what a benchmark multiplies.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensor/matrix.h"

namespace gemmserve::bench {

struct Work {
  DType type;
  std::vector<int64_t> rows;  // M. Several make that many products, each with its own weights.
  int64_t n;
  int64_t k;
  DType output = type;
  Order a = Order::kRowMajor;
  Order b = Order::kRowMajor;
  Order d = Order::kRowMajor;

  // Such as "81 x 6149 x 1 f16 rrc". Parse reads that form, for one product.
  std::string Describe() const;
  static std::optional<Work> Parse(const std::string& text);
  double flops() const;
};

}  // namespace gemmserve::bench
