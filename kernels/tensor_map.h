// Descriptors for the TMA.
#pragma once

#include <cuda.h>

#include "absl/status/status.h"
#include "tensor/matrix.h"

namespace gemmserve::kernels {

// Describes `view`, whose rows are aligned to 16 bytes, in swizzled boxes of `box_rows` x 128 bytes.
absl::Status EncodeTensorMap(const ConstView& view, int box_rows, CUtensorMap& map);

}  // namespace gemmserve::kernels
