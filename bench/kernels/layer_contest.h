// The rows of the table that are more than a product. Each aborts if a result is wrong.
#pragma once

#include <cstdint>

#include "bench/kernels/contest.h"

namespace gemmserve::bench {

// The `k` largest of each row. The peer is cuBLAS and then torch.topk, if `python3` has PyTorch, and otherwise takes
// NaN.
Outcome CompeteForTopK(const kernels::Device& device, const Timer& timer, const Work& work, int64_t k);

// With a bias and GELU. The peer is gemmserve's own bare product.
Outcome CompeteAsLayer(const kernels::Device& device, const Timer& timer, const Work& work);

}  // namespace gemmserve::bench
