// The engine for NVIDIA GPUs, on the kernels of kernels/.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "server/engine/engine.h"

namespace gemmserve {

struct CudaEngineOptions {
  int ordinal = 0;
  int64_t staging_bytes = 0;
  bool force_sm80 = false;  // Runs the kernels for Ampere on a newer GPU, to test them.
};

// Every kernel is loaded, and every lane has run once, by the time this returns.
absl::StatusOr<std::unique_ptr<Engine>> MakeCudaEngine(const CudaEngineOptions& options);

// Whether the machine offers this process an NVIDIA GPU, working or not.
bool HasNvidiaGpu();

}  // namespace gemmserve
