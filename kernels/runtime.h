// The CUDA runtime with statuses and owners.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace gemmserve::kernels {

// RESOURCE_EXHAUSTED if memory ran out, and INTERNAL for any other error. `doing` completes "failed to ...".
absl::Status Check(cudaError_t error, std::string_view doing);

template <auto kRelease>
struct Releaser {
  void operator()(auto* handle) const { kRelease(handle); }
};

using Stream = std::unique_ptr<std::remove_pointer_t<cudaStream_t>, Releaser<cudaStreamDestroy>>;
using Event = std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, Releaser<cudaEventDestroy>>;
using PinnedMemory = std::unique_ptr<std::byte, Releaser<cudaFreeHost>>;

// Frees in the order of a stream, which never stalls the other streams as cudaFree does.
struct FreeOnStream {
  cudaStream_t stream = nullptr;
  void operator()(std::byte* data) const { cudaFreeAsync(data, stream); }
};
using DeviceMemory = std::unique_ptr<std::byte, FreeOnStream>;

// The stream does not synchronise with the default stream.
absl::StatusOr<Stream> MakeStream();
absl::StatusOr<Event> MakeEvent();
absl::StatusOr<PinnedMemory> AllocatePinned(int64_t bytes);

// The memory is ready, and later freed, in the order of `stream`, which must outlive it.
absl::StatusOr<DeviceMemory> Allocate(int64_t bytes, cudaStream_t stream);

}  // namespace gemmserve::kernels
