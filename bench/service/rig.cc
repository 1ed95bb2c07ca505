#include "bench/service/rig.h"

#include <array>
#include <cstring>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "kernels/runtime.h"
#include "proto/wire.h"
#include "tensor/array_file.h"

namespace gemmserve::bench {
namespace {

std::vector<std::string> Command(Kind kind, const Fixture& fixture, const Workload& workload) {
  const std::filesystem::path here = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  if (kind == Kind::kPlain) return {here / "plain_server", fixture.store()};
  if (kind == Kind::kEcho) return {here / "echo_server", absl::StrCat(workload.result_bytes())};
  return {here / "../../server/gemmserve",
          "--device=cuda",
          "--listen=127.0.0.1:0",
          "--metrics-listen=127.0.0.1:0",
          "--shared-memory",
          "--store",
          fixture.store()};
}

}  // namespace

Workload Fixture::Add(WorkloadSpec spec) {
  spec.prefix = absl::StrCat("w", added_++, "-");
  return Workload::Make(spec,
                        [this](const std::string& name, const Array& weights) -> absl::Status {
                          ABSL_ASSIGN_OR_RETURN(
                              ArrayWriter writer,
                              ArrayWriter::Create(store_ / (name + ".safetensors"), weights.type, weights.shape));
                          std::memcpy(writer.array().data.get(), weights.data.get(), weights.bytes());
                          return writer.Commit();
                        })
      .value();
}

Contestant::Contestant(Kind kind, const Fixture& fixture, const Workload& workload)
    : kind_(kind),
      process_(Command(kind, fixture, workload)),
      address_(process_.AwaitLine("serving on ").value_or("")) {
  QCHECK(!address_.empty()) << process_.output();
}

Measurement Contestant::Measure(const Workload& workload, LoadOptions options) const {
  std::vector<double> cpu_seconds;
  options.at_boundary = [&, also = std::move(options.at_boundary)] {
    cpu_seconds.push_back(process_.CpuSeconds());
    if (also) also();
  };
  options.sender.check = kind_ != Kind::kEcho;
  const absl::StatusOr<LoadReport> report = RunLoad(address_, workload, options);
  QCHECK_OK(report.ok() ? report->first_failure : report.status()) << "\n" << process_.output();
  return {*report, options.sender.slots, (cpu_seconds[1] - cpu_seconds[0]) / report->seconds,
          process_.PeakMemoryBytes()};
}

LargeFile::LargeFile(const std::string& address) : client_(Client::Connect(address).value()) {
  for (int i = 0; i < 2; ++i) {
    auto keep = [&](const std::string& /*name*/, const Array& weights) {
      weights_[i] = weights;
      return absl::OkStatus();
    };
    workloads_[i] = Workload::Make({.m = 1, .n = 32768, .k = 16384}, keep).value();
  }
  Replace();
}

void LargeFile::Replace() {
  QCHECK_OK(client_->Put("large", weights_[next_]).status());
  const Array d = client_->Multiply(workloads_[next_].a(0), "large").value();
  QCHECK(workloads_[next_].IsRight(0, 0, wire::Alias(d.data, d.bytes())));
  next_ = 1 - next_;
}

double MeasureTwoWayPcie() {
  constexpr int64_t kBytes = 256 << 20;
  constexpr int kRounds = 8;
  const std::array streams = {kernels::MakeStream().value(), kernels::MakeStream().value()};
  const kernels::PinnedMemory host = kernels::AllocatePinned(2 * kBytes).value();
  const kernels::DeviceMemory device = kernels::Allocate(2 * kBytes, nullptr).value();
  absl::Time start;
  for (int round = -1; round < kRounds; ++round) {
    if (round <= 0) {
      CHECK_EQ(cudaDeviceSynchronize(), cudaSuccess);
      start = absl::Now();
    }
    cudaMemcpyAsync(device.get(), host.get(), kBytes, cudaMemcpyDefault, streams[0].get());
    cudaMemcpyAsync(host.get() + kBytes, device.get() + kBytes, kBytes, cudaMemcpyDefault, streams[1].get());
  }
  CHECK_EQ(cudaDeviceSynchronize(), cudaSuccess);
  return 2.0 * kBytes * kRounds / absl::ToDoubleSeconds(absl::Now() - start);
}

}  // namespace gemmserve::bench
