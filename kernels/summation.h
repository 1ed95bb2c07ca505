// The order in which a product is summed. It follows from B's shape and type alone, never from M or from the tiling,
// and that is what makes a row's result independent of its batch.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/packed.h"

namespace gemmserve::kernels {

struct Summation {
  // K is summed in this many parts, which a second kernel adds up. 0 if K is.
  int splits;
  int blocks_per_split;

  static constexpr Summation Of(PackedLayout b) {
    if (b.depth == 0) return {0, 0};
    auto in_parts = [b](int parts) {
      const int blocks_per_split = CeilDiv(b.blocks(), parts);
      return Summation{CeilDiv(b.blocks(), blocks_per_split), blocks_per_split};
    };
    if (b.form() == Form::kNarrow) return in_parts(std::clamp(b.depth / 8192, 1, 256));
    // A narrow B has too few tiles to fill the GPU. Every M pays for the traffic in partial sums, so a part is long
    // enough to keep that well below the rest of the work, of which f32 has much more. A K that is split is long enough
    // to repay the second launch.
    const bool is_f32 = b.type == DType::kF32;
    const int64_t part = std::max(int64_t{256}, int64_t{is_f32 ? 2 : 16} * b.rows);
    const int most = std::clamp(2048 / std::max(b.rows, 1), 1, 256);
    return in_parts(b.depth < (is_f32 ? 512 : 1536) ? 1
                                                    : static_cast<int>(std::clamp<int64_t>(b.depth / part, 1, most)));
  }
};

}  // namespace gemmserve::kernels
