#pragma once

namespace gemmserve::testing {

// Runs a kernel that writes through a null pointer. Every later CUDA call of this process fails.
void WriteWildly();

}  // namespace gemmserve::testing
