#include "server/engine/cuda_engine.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "server/engine/cuda_lane.h"

namespace gemmserve {
namespace {

using kernels::Check;

// One to copy in, one to compute and one to copy out.
constexpr int kLanes = 3;
// Freed device memory up to this much stays with the process, so that the next weights need not ask the driver.
constexpr uint64_t kKeptPoolBytes = uint64_t{2} << 30;

// Copies `bytes` from `source` to the device. One half of `buffer` is filled while the other is on its way.
absl::Status Upload(ByteSource source, std::span<std::byte> buffer, std::byte* to, int64_t bytes, cudaStream_t stream) {
  const int64_t half = std::ssize(buffer) / 2;
  for (int64_t offset = 0; offset < bytes; offset += half) {
    const std::span<std::byte> piece = buffer.subspan(offset % (2 * half), std::min(half, bytes - offset));
    ABSL_RETURN_IF_ERROR(source(piece));
    ABSL_RETURN_IF_ERROR(Check(cudaStreamSynchronize(stream), "copy weights"));
    ABSL_RETURN_IF_ERROR(Check(cudaMemcpyAsync(to + offset, piece.data(), piece.size(), cudaMemcpyHostToDevice, stream),
                               "copy weights"));
  }
  return absl::OkStatus();
}

class CudaEngine : public Engine {
 public:
  absl::Status Start(const CudaEngineOptions& options) {
    ordinal_ = options.ordinal;
    ABSL_ASSIGN_OR_RETURN(device_, kernels::OpenDevice(ordinal_));
    if (options.force_sm80) device_ = device_.AsAmpere();
    cudaDeviceProp properties;
    ABSL_RETURN_IF_ERROR(Check(cudaGetDeviceProperties(&properties, ordinal_), "describe the GPU"));
    info_ = {.device = absl::StrCat("cuda:", ordinal_),
             .device_name = properties.name,
             .kernels = device_.family == kernels::Family::kSm90 ? "sm90" : "sm80",
             .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem),
             .lanes = kLanes,
             .is_quick = true};

    cudaMemPool_t pool = nullptr;
    uint64_t kept = kKeptPoolBytes;
    ABSL_RETURN_IF_ERROR(Check(cudaDeviceGetDefaultMemPool(&pool, ordinal_), "find the memory pool"));
    ABSL_RETURN_IF_ERROR(
        Check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept), "configure the memory pool"));
    staging_bytes_ = options.staging_bytes;
    ABSL_ASSIGN_OR_RETURN(staging_, kernels::AllocatePinned(staging_bytes_));
    ABSL_ASSIGN_OR_RETURN(freeing_, kernels::MakeStream());
    for (int lane = 0; lane < kLanes; ++lane) {
      ABSL_ASSIGN_OR_RETURN(CudaLane made, CudaLane::Make(device_));
      lanes_.push_back(std::move(made));
      ABSL_RETURN_IF_ERROR(Warm(lane));
    }
    // The rest is for held and inline operands, and for the gaps between allocations.
    info_.weight_budget_bytes = (info_.memory_bytes - MemoryInUse()) / 5 * 4;
    return absl::OkStatus();
  }

  const EngineInfo& info() const override { return info_; }
  std::span<std::byte> staging() override { return {staging_.get(), static_cast<size_t>(staging_bytes_)}; }

  int64_t MemoryInUse() const override {
    size_t free = 0;
    size_t total = 0;
    if (UseDevice().ok()) cudaMemGetInfo(&free, &total);
    return static_cast<int64_t>(total - free);
  }

  absl::StatusOr<std::shared_ptr<void>> Pin(std::span<std::byte> memory) override {
    ABSL_RETURN_IF_ERROR(UseDevice());
    const absl::Status pinned = Check(cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterMapped), "pin it");
    // Memory that cannot be pinned says nothing about the device.
    if (!pinned.ok()) return absl::FailedPreconditionError(pinned.message());
    return std::shared_ptr<void>(memory.data(), [this](void* data) {
      if (UseDevice().ok()) cudaHostUnregister(data);
    });
  }

  int64_t WeightBytes(const ConstStack& b, DType type) const override {
    return b.count * kernels::Packing{b.first, type}.layout().bytes();
  }

  absl::StatusOr<std::unique_ptr<Weights>> Load(const ConstStack& b, DType type, ByteSource source,
                                                std::span<std::byte> buffer) override {
    ABSL_RETURN_IF_ERROR(UseDevice());
    ABSL_ASSIGN_OR_RETURN(const kernels::Stream stream, kernels::MakeStream());
    const absl::Cleanup finish_with_buffer = [&] { cudaStreamSynchronize(stream.get()); };
    auto weights = std::make_unique<CudaWeights>();
    weights->layout = kernels::Packing{b.first, type}.layout();
    ABSL_ASSIGN_OR_RETURN(weights->memory, kernels::Allocate(WeightBytes(b, type), stream.get()));
    ABSL_ASSIGN_OR_RETURN(const kernels::DeviceMemory raw, kernels::Allocate(b.span_bytes(), stream.get()));
    ABSL_RETURN_IF_ERROR(Upload(source, buffer, raw.get(), b.span_bytes(), stream.get()));

    const ConstStack on_device{{b.first.layout(), raw.get()}, b.count, b.stride_bytes};
    constexpr int64_t kAtOnce = 4096;
    for (int64_t first = 0; first < b.count && !b.first.empty(); first += kAtOnce) {
      std::vector<kernels::Packing> packings;
      for (int64_t i = first; i < std::min(first + kAtOnce, b.count); ++i) {
        packings.push_back({on_device[i], type, weights->At(i)});
      }
      ABSL_RETURN_IF_ERROR(kernels::PackWeights(device_, packings, stream.get()));
    }
    ABSL_RETURN_IF_ERROR(Check(cudaStreamSynchronize(stream.get()), "pack weights"));
    weights->memory.get_deleter().stream = freeing_.get();
    return weights;
  }

  absl::StatusOr<StageSeconds> Run(int lane, std::span<const Product> batch) override {
    ABSL_RETURN_IF_ERROR(UseDevice());
    return lanes_[lane].Run(batch);
  }

 private:
  absl::Status UseDevice() const { return Check(cudaSetDevice(ordinal_), "select the GPU"); }

  // A stream's first launches are slow.
  absl::Status Warm(int lane) {
    const View matrix{Layout::Of(DType::kF16, 64, 64), staging_.get()};
    std::fill_n(matrix.data, matrix.dense_bytes(), std::byte{0});
    const Product product{{{{matrix.type, matrix.type}, {matrix}}}, {{.a = matrix, .c = {{}}, .d = matrix}}};
    return Run(lane, {&product, 1}).status();
  }

  int ordinal_ = 0;
  kernels::Device device_;
  EngineInfo info_;
  int64_t staging_bytes_ = 0;
  kernels::PinnedMemory staging_;
  kernels::Stream freeing_;  // Weights die only after the batches that use them, so it has nothing to wait for.
  std::vector<CudaLane> lanes_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> MakeCudaEngine(const CudaEngineOptions& options) {
  auto engine = std::make_unique<CudaEngine>();
  const absl::Status started = engine->Start(options);
  if (!started.ok() && !HasNvidiaGpu()) {
    return absl::FailedPreconditionError(
        absl::StrCat("there is no NVIDIA GPU here (a container needs --gpus, and --device cpu serves without one): ",
                     started.message()));
  }
  ABSL_RETURN_IF_ERROR(started);
  return engine;
}

bool HasNvidiaGpu() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess) return count > 0;
  // Hiding the GPUs from CUDA is a choice, not a failure.
  if (error == cudaErrorNoDevice && std::getenv("CUDA_VISIBLE_DEVICES") != nullptr) return false;
  // CUDA cannot tell a machine without a GPU from one whose driver is missing, old or stuck. The device files can.
  std::error_code ignored;
  return std::ranges::any_of(std::filesystem::directory_iterator("/dev", ignored), [](const auto& entry) {
    const std::string name = entry.path().filename();
    return name.starts_with("nvidia") && absl::ascii_isdigit(name[std::string_view("nvidia").size()]);
  });
}

}  // namespace gemmserve
