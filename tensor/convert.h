// Copies between host matrices of any type and order. Elements need not be aligned.
#pragma once

#include "tensor/matrix.h"

namespace gemmserve {

// The shapes are the same. Each element is rounded once, to nearest.
void ConvertMatrix(ConstView from, View to);

}  // namespace gemmserve
