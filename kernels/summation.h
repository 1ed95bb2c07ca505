// The order in which a product is summed. It follows from B's shape and type alone, never from M or from the tiling,
// and that is what makes a row's result independent of its batch.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/packed.h"

namespace gemmserve::kernels {

struct Summation {
  // FP32 multiply-adds in order of K, instead of the tensor cores.
  bool ffma;
  // K is summed in this many parts, which a second kernel adds up. 0 if K is.
  int splits;
  int blocks_per_split;

  static constexpr Summation Of(PackedLayout b) {
    const bool ffma = b.type == DType::kF32 && (b.depth <= 16 || (b.depth <= 128 && b.rows <= 64));
    if (b.depth == 0) return {ffma, 0, 0};
    // A narrow B has too few tiles to fill the GPU. Parts of at least 16 * N keep the traffic in partial sums, which
    // every M pays for, to a quarter of that in A.
    const int64_t part = std::max(int64_t{512}, int64_t{16} * b.rows);
    const int parts = b.depth < 2048 ? 1 : static_cast<int>(std::clamp<int64_t>(b.depth / part, 1, 256));
    const int blocks_per_split = CeilDiv(b.blocks(), parts);
    return {ffma, CeilDiv(b.blocks(), blocks_per_split), blocks_per_split};
  }
};

}  // namespace gemmserve::kernels
