#include "server/engine/cuda_lane.h"

#include <nvtx3/nvtx3.hpp>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"

namespace gemmserve {
namespace {

using kernels::Check;

// Holds any batch several times over, unless a single row is larger than a batch should be.
constexpr int64_t kArenaBytes = 64 << 20;
constexpr int64_t kAlignment = 256;
constexpr absl::Duration kMeasurementInterval = absl::Milliseconds(2);

}  // namespace

absl::StatusOr<CudaLane> CudaLane::Make(const kernels::Device& device) {
  CudaLane lane;
  lane.device_ = device;
  ABSL_ASSIGN_OR_RETURN(lane.stream_, kernels::MakeStream());
  for (kernels::Event& mark : lane.marks_) {
    ABSL_ASSIGN_OR_RETURN(mark, kernels::MakeEvent());
  }
  ABSL_ASSIGN_OR_RETURN(lane.arena_, kernels::Allocate(kArenaBytes, lane.stream_.get()));
  return lane;
}

absl::StatusOr<std::byte*> CudaLane::Take(int64_t bytes) {
  if (bytes <= kArenaBytes - arena_used_) {
    return arena_.get() + std::exchange(arena_used_, arena_used_ + RoundUp(bytes, kAlignment));
  }
  ABSL_ASSIGN_OR_RETURN(outsized_.emplace_back(), kernels::Allocate(bytes, stream_.get()));
  return outsized_.back().get();
}

absl::StatusOr<View> CudaLane::Mirror(const Layout& host, int64_t rows) {
  const Layout layout = Layout::Of(host.type, rows, host.cols, host.order());
  ABSL_ASSIGN_OR_RETURN(std::byte* const data, Take(layout.dense_bytes()));
  return View{layout, data};
}

absl::Status CudaLane::Add(const Product& product) {
  const ProductLayer& layer = product.layers[0];
  if (product.layers.size() > 1 || product.has_top_k() || layer.bias || layer.activation != Activation::kNone ||
      layer.normalize) {
    return absl::UnimplementedError("only the CPU engine runs more than a plain product");
  }
  kernels::Problem problem{.alpha = layer.alpha, .beta = layer.beta};
  if (layer.b.weights != nullptr) {
    const auto& weights = static_cast<const CudaWeights&>(*layer.b.weights);
    problem.b = {weights.layout, weights.At(layer.b.index)};
  } else {
    ABSL_ASSIGN_OR_RETURN(const View b, Mirror(layer.b.matrix, layer.b.matrix.rows));
    kernels::Packing packing{b, layer.type};
    ABSL_ASSIGN_OR_RETURN(packing.destination, Take(packing.layout().bytes()));
    copies_in_.push_back({layer.b.matrix, b});
    packings_.push_back(packing);
    problem.b = packing.result();
  }

  const Rows& first = product.parts[0];
  const int64_t rows = product.rows();
  ABSL_ASSIGN_OR_RETURN(const View a, Mirror(first.a, rows));
  ABSL_ASSIGN_OR_RETURN(const View c, Mirror(first.c[0], layer.beta != 0 ? rows : 0));
  ABSL_ASSIGN_OR_RETURN(problem.d, Mirror(first.d, rows));
  problem.a = a;
  problem.c = c;
  problems_.push_back(problem);
  int64_t row = 0;
  for (const Rows& part : product.parts) {
    copies_in_.push_back({part.a, a.Rows(row, part.a.rows)});
    if (layer.beta != 0) copies_in_.push_back({part.c[0], c.Rows(row, part.a.rows)});
    copies_out_.push_back({problem.d.Rows(row, part.d.rows), part.d});
    row += part.a.rows;
  }
  return absl::OkStatus();
}

absl::Status CudaLane::Enqueue(std::span<const Product> batch, bool measured) {
  for (const Product& product : batch) ABSL_RETURN_IF_ERROR(Add(product));
  const kernels::Plan plan = kernels::MakePlan(device_, problems_);
  ABSL_ASSIGN_OR_RETURN(std::byte* const workspace, Take(plan.workspace_bytes()));

  cudaStream_t stream = stream_.get();
  auto mark = [&](int index) {
    return measured ? Check(cudaEventRecord(marks_[index].get(), stream), "record an event") : absl::OkStatus();
  };
  auto stage = [&](int index, const char* name, auto enqueue) -> absl::Status {
    const nvtx3::scoped_range range(name);
    ABSL_RETURN_IF_ERROR(enqueue());
    return mark(index);
  };
  ABSL_RETURN_IF_ERROR(mark(0));
  ABSL_RETURN_IF_ERROR(stage(1, "copy in", [&] { return kernels::CopyMatrices(device_, copies_in_, stream); }));
  ABSL_RETURN_IF_ERROR(stage(2, "compute", [&]() -> absl::Status {
    ABSL_RETURN_IF_ERROR(kernels::PackWeights(device_, packings_, stream));
    return kernels::Launch(device_, plan, workspace, stream);
  }));
  return stage(3, "copy out", [&] { return kernels::CopyMatrices(device_, copies_out_, stream); });
}

absl::StatusOr<StageSeconds> CudaLane::Run(std::span<const Product> batch) {
  const nvtx3::scoped_range range("batch");
  const absl::Time now = absl::Now();
  const bool measured = now >= next_measurement_;
  absl::Status status = Enqueue(batch, measured);
  // Even after a failure, since what was enqueued uses the batch's memory.
  status.Update(Check(cudaStreamSynchronize(stream_.get()), "run a batch"));
  arena_used_ = 0;
  outsized_.clear();
  copies_in_.clear();
  packings_.clear();
  problems_.clear();
  copies_out_.clear();
  ABSL_RETURN_IF_ERROR(status);
  if (!measured) return StageSeconds{.measured = false};
  next_measurement_ = now + kMeasurementInterval;

  std::array<float, 3> milliseconds{};
  for (size_t i = 0; i < milliseconds.size(); ++i) {
    ABSL_RETURN_IF_ERROR(
        Check(cudaEventElapsedTime(&milliseconds[i], marks_[i].get(), marks_[i + 1].get()), "time a batch"));
  }
  return StageSeconds{milliseconds[0] / 1e3, milliseconds[1] / 1e3, milliseconds[2] / 1e3};
}

}  // namespace gemmserve
