// Times contenders against each other on the GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <span>
#include <vector>

#include "kernels/problem.h"
#include "kernels/runtime.h"

namespace gemmserve::bench {

// Enqueues one run on the set of inputs numbered `set`.
using Contender = std::function<void(int set, cudaStream_t stream)>;

class Timer {
 public:
  explicit Timer(const kernels::Device& device);

  // How many sets of `bytes` each keep inputs from coming out of the L2.
  int SetsFor(int64_t bytes) const;

  // The median microseconds of one run of each. A contender's runs over all sets are captured in a graph. The graphs
  // take turns, `rounds` times, and before each the L2 is emptied.
  std::vector<double> Race(std::span<const Contender> contenders, int sets, int rounds) const;

 private:
  int64_t flush_bytes_;
  kernels::DeviceMemory flush_;
  kernels::Stream stream_;
  kernels::Event start_;
  kernels::Event stop_;
};

}  // namespace gemmserve::bench
