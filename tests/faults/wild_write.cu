#include <cuda_runtime.h>

#include "tests/faults/wild_write.h"

namespace gemmserve::testing {
namespace {

__global__ void Write(int* to) { *to = 1; }

}  // namespace

void WriteWildly() {
  Write<<<1, 1>>>(nullptr);
  cudaDeviceSynchronize();
}

}  // namespace gemmserve::testing
