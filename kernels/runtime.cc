#include "kernels/runtime.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace gemmserve::kernels {

absl::Status Check(cudaError_t error, std::string_view doing) {
  if (error == cudaSuccess) return absl::OkStatus();
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          absl::StrCat("CUDA failed to ", doing, ": ", cudaGetErrorString(error))};
}

absl::StatusOr<Stream> MakeStream() {
  cudaStream_t stream = nullptr;
  ABSL_RETURN_IF_ERROR(Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream"));
  return Stream(stream);
}

absl::StatusOr<Event> MakeEvent() {
  cudaEvent_t event = nullptr;
  ABSL_RETURN_IF_ERROR(Check(cudaEventCreate(&event), "create an event"));
  return Event(event);
}

absl::StatusOr<PinnedMemory> AllocatePinned(int64_t bytes) {
  void* data = nullptr;
  ABSL_RETURN_IF_ERROR(Check(cudaMallocHost(&data, bytes), absl::StrCat("pin ", bytes, " bytes of host memory")));
  return PinnedMemory(static_cast<std::byte*>(data));
}

absl::StatusOr<DeviceMemory> Allocate(int64_t bytes, cudaStream_t stream) {
  void* data = nullptr;
  ABSL_RETURN_IF_ERROR(Check(cudaMallocAsync(&data, std::max<int64_t>(bytes, 1), stream),
                             absl::StrCat("allocate ", bytes, " bytes of GPU memory")));
  return DeviceMemory(static_cast<std::byte*>(data), {stream});
}

}  // namespace gemmserve::kernels
