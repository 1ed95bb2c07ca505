// One layer's arithmetic on the CPU, with OpenBLAS for its product.
#pragma once

#include "server/engine/cpu_threads.h"
#include "server/engine/product.h"

namespace gemmserve {

// All have the type of the sums. `c` and `sums` are row-major, and `c` and `bias` have no data if they are absent.
struct LayerMatrices {
  ConstView a;
  ConstView b;
  ConstView c;
  ConstView bias;
  View sums;
};

void ApplyLayer(const Arithmetic& layer, const LayerMatrices& matrices, CpuThreads& threads);

// Calls `body(T())` with the C++ type of sums in `type`.
void WithSumType(DType type, auto body) {
  if (type == DType::kF64) {
    body(0.0);
  } else {
    body(0.0F);
  }
}

}  // namespace gemmserve
