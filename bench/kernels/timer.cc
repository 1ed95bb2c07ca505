#include "bench/kernels/timer.h"

#include <algorithm>
#include <memory>

#include "absl/log/check.h"
#include "tests/support/device_matrix.h"

namespace gemmserve::bench {
namespace {

using Graph = std::unique_ptr<std::remove_pointer_t<cudaGraphExec_t>, kernels::Releaser<cudaGraphExecDestroy>>;

// Small inputs are used once after each emptying of the L2, however few sets there are.
constexpr int kMostSets = 64;
// A graph has enough runs to hide the cost of starting it.
constexpr int kLeastRuns = 8;
constexpr int kLeastShortRuns = 64;

void Must(cudaError_t error) { CHECK_OK(kernels::Check(error, "time a kernel")); }

}  // namespace

Timer::Timer(const kernels::Device& device)
    : flush_bytes_(3 * device.l2_bytes),
      flush_(testing::AllocatePoisoned(flush_bytes_)),
      stream_(kernels::MakeStream().value()),
      start_(kernels::MakeEvent().value()),
      stop_(kernels::MakeEvent().value()) {}

int Timer::SetsFor(int64_t bytes) const {
  return static_cast<int>(std::min<int64_t>(CeilDiv(flush_bytes_, bytes), kMostSets));
}

std::vector<double> Timer::Race(std::span<const Contender> contenders, int sets, int rounds) const {
  const int runs = RoundUp(sets > 3 && sets < kMostSets ? kLeastShortRuns : kLeastRuns, sets);
  Must(cudaDeviceSynchronize());
  std::vector<Graph> graphs;
  for (const Contender& contender : contenders) {
    contender(0, stream_.get());  // Loads its kernels, which cannot happen during a capture.
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    Must(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeGlobal));
    for (int run = 0; run < runs; ++run) contender(run % sets, stream_.get());
    Must(cudaStreamEndCapture(stream_.get(), &graph));
    Must(cudaGraphInstantiate(&executable, graph));
    Must(cudaGraphDestroy(graph));
    Must(cudaGraphUpload(executable, stream_.get()));
    graphs.emplace_back(executable);
  }
  Must(cudaDeviceSynchronize());

  std::vector<std::vector<double>> samples(graphs.size());
  for (int round = 0; round < rounds; ++round) {
    for (size_t turn = 0; turn < graphs.size(); ++turn) {
      // The order rotates, since a contender inherits the clock speed that the last one left.
      const size_t index = (turn + round) % graphs.size();
      testing::ReadThrough(flush_.get(), flush_bytes_);
      Must(cudaEventRecord(start_.get()));
      Must(cudaGraphLaunch(graphs[index].get(), nullptr));
      Must(cudaEventRecord(stop_.get()));
      Must(cudaEventSynchronize(stop_.get()));
      float milliseconds = 0;
      Must(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()));
      samples[index].push_back(1000.0 * milliseconds / runs);
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::ranges::sort(times);
    medians.push_back(times[times.size() / 2]);
  }
  return medians;
}

}  // namespace gemmserve::bench
