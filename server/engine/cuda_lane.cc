#include "server/engine/cuda_lane.h"

#include <algorithm>
#include <nvtx3/nvtx3.hpp>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"

namespace gemmserve {
namespace {

using kernels::Check;

// Holds any batch several times over, unless a single row is larger than a batch should be.
constexpr int64_t kArenaBytes = kernels::kLayerScratchBytes + (96 << 20);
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

absl::StatusOr<kernels::PackedWeights> CudaLane::Place(const Parameter& parameter, DType type) {
  if (parameter.weights != nullptr) {
    const auto& weights = static_cast<const CudaWeights&>(*parameter.weights);
    return kernels::PackedWeights{weights.layout, weights.At(parameter.index)};
  }
  ABSL_ASSIGN_OR_RETURN(const View matrix, Mirror(parameter.matrix, parameter.matrix.rows));
  kernels::Packing packing{matrix, type};
  ABSL_ASSIGN_OR_RETURN(packing.destination, Take(packing.layout().bytes()));
  copies_in_.push_back({parameter.matrix, matrix});
  packings_.push_back(packing);
  return packing.result();
}

absl::StatusOr<View> CudaLane::StackIn(const Product& product, absl::FunctionRef<ConstView(const Rows&)> matrix_of) {
  ABSL_ASSIGN_OR_RETURN(const View stacked, Mirror(matrix_of(product.parts[0]), product.rows()));
  int64_t row = 0;
  for (const Rows& part : product.parts) {
    copies_in_.push_back({matrix_of(part), stacked.Rows(std::exchange(row, row + part.a.rows), part.a.rows)});
  }
  return stacked;
}

absl::StatusOr<View> CudaLane::StackOut(const Product& product, absl::FunctionRef<View(const Rows&)> matrix_of) {
  Layout widest = matrix_of(product.parts[0]);
  if (product.has_top_k()) widest = Layout::Of(widest.type, 0, product.cols());
  ABSL_ASSIGN_OR_RETURN(const View stacked, Mirror(widest, product.rows()));
  int64_t row = 0;
  for (const Rows& part : product.parts) {
    const View rows = stacked.Rows(std::exchange(row, row + part.d.rows), part.d.rows);
    copies_out_.push_back({rows.Cols(0, part.d.cols), matrix_of(part)});
  }
  return stacked;
}

absl::Status CudaLane::Add(const Product& product) {
  ABSL_ASSIGN_OR_RETURN(View a, StackIn(product, [](const Rows& part) { return part.a; }));
  depths_.resize(std::max(depths_.size(), product.layers.size()));
  for (size_t depth = 0; depth < product.layers.size(); ++depth) {
    const ProductLayer& layer = product.layers[depth];
    kernels::Problem problem{.a = a, .alpha = layer.alpha, .beta = layer.beta, .activation = layer.activation};
    ABSL_ASSIGN_OR_RETURN(problem.b, Place(layer.b, layer.type));
    if (layer.bias) {
      ABSL_ASSIGN_OR_RETURN(const kernels::PackedWeights bias, Place(*layer.bias, SumType(layer.type)));
      problem.bias = bias.data;
    }
    if (layer.beta != 0) {
      ABSL_ASSIGN_OR_RETURN(problem.c, StackIn(product, [depth](const Rows& part) { return part.c[depth]; }));
    }
    if (&layer == &product.layers.back()) {
      ABSL_ASSIGN_OR_RETURN(a, StackOut(product, [](const Rows& part) { return part.d; }));
    } else {
      // The next layer reads aligned rows without packing them.
      ABSL_ASSIGN_OR_RETURN(a, Mirror(Layout::Of(layer.result, 0, RoundUp<int64_t>(problem.n(), 8)), a.rows));
      a.cols = problem.n();
    }
    problem.d = a;
    depths_[depth].push_back({problem, layer.normalize});
  }
  if (!product.has_top_k()) return absl::OkStatus();
  // Copies look only at the size of an element.
  ABSL_ASSIGN_OR_RETURN(const View indices, StackOut(product, [](const Rows& part) {
                          return View{Layout::Of(DType::kF64, part.d.rows, part.d.cols),
                                      reinterpret_cast<std::byte*>(part.indices)};
                        }));
  depths_[product.layers.size() - 1].back().indices = reinterpret_cast<int64_t*>(indices.data);
  return absl::OkStatus();
}

absl::Status CudaLane::Enqueue(std::span<const Product> batch, bool measured) {
  for (const Product& product : batch) ABSL_RETURN_IF_ERROR(Add(product));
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
    for (const std::vector<kernels::Layer>& layers : depths_) {
      ABSL_RETURN_IF_ERROR(
          kernels::LaunchLayers(device_, layers, [this](int64_t bytes) { return Take(bytes); }, stream));
    }
    return absl::OkStatus();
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
  depths_.clear();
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
