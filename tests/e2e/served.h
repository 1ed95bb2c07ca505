// A server in the test's process, on loopback, with a client and a raw stub.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "absl/synchronization/mutex.h"
#include "client/cpp/client.h"
#include "proto/errors.h"
#include "proto/wire.h"
#include "server/server.h"
#include "tests/e2e/raw.h"
#include "tests/support/arrays.h"
#include "tests/support/process.h"

namespace gemmserve::testing {

// A real engine that a test can stall or break.
class ControlledEngine final : public Engine {
 public:
  explicit ControlledEngine(std::unique_ptr<Engine> real) : real_(std::move(real)), info_(real_->info()) {
    info_.is_quick = false;  // A stalled batch takes as long as the test likes.
  }

  void SetStalled(bool stalled);
  void AwaitStalledLanes(int count);
  // Runs before each batch, which fails with what it returns.
  std::function<absl::Status(std::span<const Product>)> check = [](auto) { return absl::OkStatus(); };
  std::function<void()> before_load = [] {};
  std::atomic<int64_t> rows = 0;  // That have run.
  std::atomic<int64_t> loads = 0;

  const EngineInfo& info() const override { return info_; }
  std::span<std::byte> staging() override { return real_->staging(); }
  int64_t MemoryInUse() const override { return real_->MemoryInUse(); }
  int64_t WeightBytes(const ConstStack& b, DType type) const override { return real_->WeightBytes(b, type); }
  absl::StatusOr<std::shared_ptr<void>> Pin(std::span<std::byte> memory) override { return real_->Pin(memory); }
  absl::StatusOr<std::unique_ptr<Weights>> Load(const ConstStack& b, DType type, ByteSource source,
                                                std::span<std::byte> buffer) override;
  absl::StatusOr<StageSeconds> Run(int lane, std::span<const Product> batch) override;

 private:
  std::unique_ptr<Engine> real_;
  EngineInfo info_;
  absl::Mutex mutex_;
  bool stalled_ = false;
  int stalled_lanes_ = 0;
};

class Served : public ::testing::Test {
 protected:
  // `device` is "cpu", "cuda", or "sm80" for the GPU with the kernels for Ampere. Staging memory starts as NaNs.
  void Start(const std::string& device = "cpu", int64_t staging_mib = 64);
  void TearDown() override;

  absl::StatusOr<v1::MultiplyResponse> Call(const v1::MultiplyRequest& request,
                                            absl::Duration timeout = absl::Minutes(1)) const;
  std::string Scrape() const;
  // Such as `requests_total{code="OK",method="Multiply"}`.
  double Metric(const std::string& series) const;
  void AwaitMetric(const std::string& series, double value) const;
  // Runs `count` calls, each on a thread. The first stall a lane each, so that all the others wait together.
  void CallTogether(int count, const std::function<void(int)>& call) const;

  TemporaryDirectory directory_;
  ServerOptions options_{
      .listen = "127.0.0.1:0", .metrics_listen = "127.0.0.1:0", .store = directory_ / "store", .shared_memory = true};
  std::unique_ptr<ControlledEngine> engine_;
  std::unique_ptr<Server> server_;
  std::unique_ptr<Client> client_;
  std::unique_ptr<v1::GemmService::Stub> stub_;
};

// Runs on each engine.
class OnEachEngine : public Served, public ::testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override { Start(GetParam()); }
  bool on_gpu() const { return GetParam() != "cpu"; }
};

#define INSTANTIATE_FOR_EACH_ENGINE(suite)                                      \
  INSTANTIATE_TEST_SUITE_P(On, suite, ::testing::Values("cpu", "cuda", "sm80"), \
                           [](const auto& engine) { return engine.param; })

// The message for `array`, which has two or three dimensions.
v1::Matrix MessageOf(const Array& array);
v1::MultiplyRequest RequestOf(const Array& a, const Operand& b);
// The response's D, as one row-major matrix.
Array ResultOf(const v1::MultiplyResponse& response);

}  // namespace gemmserve::testing
