// Which types a product is taken in and returned in. Clients and the server agree on this.
#pragma once

#include <optional>

#include "tensor/dtype.h"

namespace gemmserve {

struct OperandTypes {
  DType a;
  DType b;
  std::optional<DType> c;  // If it is read.
  std::optional<DType> output;
  bool fast = false;
  std::optional<DType> bias;

  constexpr DType result() const {
    return output.value_or(Promote(Promote(a, b), Promote(c.value_or(a), bias.value_or(a))));
  }

  // The type that A and B are converted to. FP32 sums would waste an f64 C, bias or D.
  constexpr DType product() const {
    if (c == DType::kF64 || bias == DType::kF64 || output == DType::kF64) return DType::kF64;
    const DType promoted = Promote(a, b);
    if (!fast || promoted != DType::kF32 || (a != DType::kF32 && b != DType::kF32)) return promoted;
    return a == DType::kBF16 || b == DType::kBF16 ? DType::kBF16 : DType::kF16;
  }
};

}  // namespace gemmserve
