// The engine for machines without a GPU, on OpenBLAS. Its results are as accurate as the GPU's, but their last bits can
// depend on the batch.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "server/engine/engine.h"

namespace gemmserve {

absl::StatusOr<std::unique_ptr<Engine>> MakeCpuEngine(int64_t staging_bytes);

}  // namespace gemmserve
