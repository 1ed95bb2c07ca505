// Collects tasks into tables and launches a kernel on them.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "kernels/problem.h"
#include "kernels/runtime.h"
#include "kernels/task.h"

namespace gemmserve::kernels {

struct LaunchShape {
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;
  int most_clusters = std::numeric_limits<int>::max();  // A persistent kernel has fewer than it has units.
  const void* params = nullptr;                         // The kernel's second parameter, if it has one.
};

template <typename T>
class Launcher {
 public:
  // NOLINTNEXTLINE(*-member-init): the table is 20 KB, and most launches fill one entry.
  Launcher(const Device& device, cudaStream_t stream, Entry entry, LaunchShape shape)
      : overlap_(device.overlaps_launches), stream_(stream), entry_(entry), shape_(shape) {
    table_.count = 0;
    table_.starts[0] = 0;
  }

  // Launches what it holds first if the table is full.
  absl::Status Add(const T& task, int64_t units) {
    constexpr int kMostUnits = std::numeric_limits<int>::max();
    if (units == 0) return absl::OkStatus();
    if (units > kMostUnits) return absl::ResourceExhaustedError("the product has more tiles than one launch can have");
    if (table_.count == kMaxGroup || units > kMostUnits - table_.units()) {
      ABSL_RETURN_IF_ERROR(Flush());
    }
    table_.starts[table_.count + 1] = table_.units() + static_cast<int>(units);
    table_.tasks[table_.count++] = task;
    return absl::OkStatus();
  }

  absl::Status Flush() {
    if (table_.count == 0) return absl::OkStatus();
    std::array<cudaLaunchAttribute, 2> attributes{};
    cudaLaunchConfig_t config{.gridDim = dim3(std::min(table_.units(), shape_.most_clusters) * shape_.cluster),
                              .blockDim = dim3(shape_.threads),
                              .dynamicSmemBytes = static_cast<size_t>(shape_.shared_bytes),
                              .stream = stream_,
                              .attrs = attributes.data()};
    if (overlap_) {
      attributes[config.numAttrs++] = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                       .val = {.programmaticStreamSerializationAllowed = 1}};
    }
    if (shape_.cluster > 1) {
      attributes[config.numAttrs++] = {.id = cudaLaunchAttributeClusterDimension,
                                       .val = {.clusterDim = {static_cast<unsigned>(shape_.cluster), 1, 1}}};
    }
    Table<T, 1> single{1, {0, table_.starts[1]}, {table_.tasks[0]}};
    const bool grouped = table_.count > 1;
    std::array<void*, 2> arguments = {grouped ? static_cast<void*>(&table_) : &single,
                                      const_cast<void*>(shape_.params)};
    const cudaError_t error = cudaLaunchKernelExC(&config, grouped ? entry_.grouped : entry_.single, arguments.data());
    table_.count = 0;
    return Check(error, "launch a kernel");
  }

 private:
  bool overlap_;
  cudaStream_t stream_;
  Entry entry_;
  LaunchShape shape_;
  Table<T, kMaxGroup> table_;
};

}  // namespace gemmserve::kernels
