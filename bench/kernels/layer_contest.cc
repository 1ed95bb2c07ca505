#include "bench/kernels/layer_contest.h"

#include <cmath>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "kernels/layers.h"
#include "tests/support/device_matrix.h"
#include "tests/support/error_bound.h"
#include "tests/support/layer_oracle.h"
#include "tests/support/process.h"

namespace gemmserve::bench {
namespace {

using testing::DeviceMatrix;

constexpr int kRounds = 30;

// Operands, and their product in FP32, which is checked against FP64.
struct Scored {
  Scored(const kernels::Device& device, const Work& work, uint64_t seed, double alpha)
      : a(Layout::Of(work.type, work.rows[0], work.k), testing::Fill::kNormal, 2 * seed),
        b(Layout::Of(work.type, work.k, work.n), testing::Fill::kNormal, 2 * seed + 1),
        weights(device, b.view(), work.type),
        scores(Layout::Of(DType::kF32, work.rows[0], work.n)),
        problem{.a = a.view(), .b = weights.packed(), .d = scores.view(), .alpha = alpha} {
    const kernels::Plan plan = kernels::MakePlan(device, {&problem, 1});
    CHECK_OK(kernels::Launch(device, plan, testing::AllocatePoisoned(plan.workspace_bytes()).get(), nullptr));
    CHECK_EQ(testing::Verify({.a = a.view(), .b = b.view(), .d = scores.view(), .alpha = alpha}).wrong, 0);
  }

  DeviceMatrix a;
  DeviceMatrix b;
  testing::DeviceWeights weights;
  DeviceMatrix scores;
  kernels::Problem problem;
};

// One layer for each set.
Contender Enter(const kernels::Device& device, const std::vector<kernels::Layer>& layers) {
  constexpr int64_t kArenaBytes = 2 * kernels::kLayerScratchBytes;
  const std::shared_ptr<std::byte> arena = testing::AllocatePoisoned(kArenaBytes);
  return [device, layers, arena](int set, cudaStream_t stream) {
    int64_t used = 0;
    auto allocate = [&](int64_t bytes) { return arena.get() + std::exchange(used, used + RoundUp(bytes, 256)); };
    CHECK_OK(kernels::LaunchLayers(device, {&layers[set], 1}, allocate, stream));
    CHECK_LE(used, kArenaBytes);
  };
}

// In a CUDA graph too, and with the better order of the corpus.
double TorchMicroseconds(const Work& work, int64_t k) {
  const std::string script = absl::StrFormat(R"(
import torch
m, n, depth, k = %d, %d, %d, %d
a, b = (torch.randn(rows, depth, dtype=torch.half, device="cuda") for rows in (m, n))
def time(b):
    torch.topk(a @ b, k)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(8):
            torch.topk(a @ b, k)
    times = []
    for _ in range(9):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record(); graph.replay(); stop.record(); stop.synchronize()
        times.append(start.elapsed_time(stop) * 1000 / 8)
    return sorted(times)[4]
print("microseconds:", min(time(b.T), time(b.T.contiguous()))))",
                                             work.rows[0], work.n, work.k, k);
  testing::Process python({"/usr/bin/env", "python3", "-c", script});
  return std::stod(python.AwaitLine("microseconds: ").value_or("nan"));
}

}  // namespace

Outcome CompeteForTopK(const kernels::Device& device, const Timer& timer, const Work& work, int64_t k) {
  const Scored scored(device, work, 1, 1);
  CHECK_EQ(timer.SetsFor(scored.b.view().dense_bytes()), 1) << "the corpus would stay in the L2";
  const DeviceMatrix values(Layout::Of(DType::kF32, work.rows[0], k));
  const DeviceMatrix indices(Layout::Of(DType::kF64, work.rows[0], k));
  kernels::Layer layer{.product = scored.problem, .indices = reinterpret_cast<int64_t*>(indices.view().data)};
  layer.product.d = values.view();
  const double ours = timer.Race(std::vector{Enter(device, {layer})}, 1, kRounds)[0];
  for (int64_t row = 0; row < work.rows[0]; ++row) CHECK(testing::IsTopKOfRow(layer, scored.scores.view(), row));
  return {.ours = {ours}, .peer = {TorchMicroseconds(work, k)}, .tiling = absl::StrFormat("top-%d", k)};
}

Outcome CompeteAsLayer(const kernels::Device& device, const Timer& timer, const Work& work) {
  const int sets = timer.SetsFor((work.rows[0] + work.n) * work.k * SizeOf(work.type));
  const DeviceMatrix bias(Layout::Of(DType::kF32, 1, work.n), testing::Fill::kNormal, 0);
  std::vector<Scored> inputs;
  std::vector<DeviceMatrix> results;
  std::vector<kernels::Layer> bare;
  std::vector<kernels::Layer> fused;
  for (int set = 0; set < sets; ++set) {
    kernels::Problem problem = inputs.emplace_back(device, work, set + 1, 1 / std::sqrt(work.k)).problem;
    problem.d = results.emplace_back(Layout::Of(work.output, work.rows[0], work.n)).view();
    bare.push_back({problem});
    problem.d = results.emplace_back(problem.d.layout()).view();
    problem.bias = bias.view().data;
    problem.activation = Activation::kGelu;
    fused.push_back({problem});
  }
  // A GPU lowers its clock after some 50 ms of this. In a short race the two medians could fall on either side of that.
  const std::vector<double> times =
      timer.Race(std::vector{Enter(device, fused), Enter(device, bare)}, sets, 10 * kRounds);
  const std::vector<double> biases = testing::Download(bias.view());
  for (int set = 0; set < sets; ++set) {
    const std::vector<double> sums = testing::Download(inputs[set].scores.view());
    const std::vector<double> values = testing::Download(fused[set].product.d);
    for (size_t i = 0; i < sums.size(); ++i) {
      const double x = sums[i] + biases[i % work.n];
      CHECK(testing::IsWithinBound(values[i], testing::ExactActivation(Activation::kGelu, x), std::abs(x) + 1, 0,
                                   DType::kF32, work.output));
    }
  }
  return {.ours = {times[0]}, .peer = {times[1]}, .tiling = "bias and GELU"};
}

}  // namespace gemmserve::bench
