// A device that fails, hangs or runs out of memory.
#include <unistd.h>

#include <future>
#include <iostream>
#include <thread>

#include "absl/synchronization/notification.h"
#include "server/engine/cpu_engine.h"
#include "server/engine/cuda_engine.h"
#include "server/program.h"
#include "tests/e2e/programs.h"
#include "tests/faults/wild_write.h"
#include "tests/support/gpu.h"

namespace gemmserve::testing {
namespace {

using enum absl::StatusCode;
using ::testing::AllOf;
using ::testing::ExitedWithCode;
using ::testing::HasSubstr;

v1::MultiplyRequest Small() { return RequestOf(RandomArray(DType::kF16, {1, 64}), RandomArray(DType::kF16, {64, 64})); }

TEST_F(Served, AHungDeviceTurnsHealthOffAndFailsWhatWaits) {
  absl::Notification lost;
  options_.hang_time = absl::Seconds(4);
  options_.device_lost = [&](const absl::Status&) { lost.Notify(); };
  Start();
  engine_->SetStalled(true);
  std::vector<std::future<absl::StatusOr<v1::MultiplyResponse>>> running;
  for (int lane = 1; lane <= engine_->info().lanes; ++lane) {
    running.push_back(std::async(std::launch::async, [&] { return Call(Small()); }));
    engine_->AwaitStalledLanes(lane);
  }
  EXPECT_THAT(Call(Small()), Fails(kInternal, "has not answered for 4s"));
  lost.WaitForNotification();
  EXPECT_FALSE(IsServing(RawChannel(server_->address())));
  engine_->SetStalled(false);
}

// As the program does it, on a real engine whose second batch meets `fault`. Says what a client sees.
[[noreturn]] void ServeUntilFault(const std::string& device, const std::string& store,
                                  const std::function<absl::Status()>& fault) {
  ControlledEngine engine(
      (device == "cpu" ? MakeCpuEngine(64 << 20) : MakeCudaEngine({.staging_bytes = 64 << 20})).value());
  engine.check = [&](auto) { return engine.rows == 0 ? absl::OkStatus() : fault(); };
  std::jthread client;
  const absl::Status status = ServeUntilStopped(
      {.listen = "127.0.0.1:0",
       .metrics_listen = "127.0.0.1:0",
       .store = store,
       .hang_time = absl::Seconds(3),
       .warn = [](std::string_view text) { std::cerr << absl::StrCat(text, "\n"); }},
      engine, [&](const Server& server) {
        client = std::jthread([channel = RawChannel(server.address())] {
          for (const char* call : {"first", "second"}) {
            const absl::Status answer =
                RawCall(channel, "/gemmserve.v1.GemmService/Multiply", Small().SerializeAsString()).status();
            std::cerr << absl::StrCat(call, ": ", answer.ToString(), "\n");
          }
          std::cerr << (IsServing(channel) ? "health is on\n" : "health is off\n");
        });
      });
  client.join();
  std::_Exit(status.ok() ? 0 : 1);
}

class DeviceDeathTest : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    if (GetParam() != "cpu") RequireGpu();
  }
  // The server only reads it, and the process that dies could not remove one.
  const std::string store_ = ::testing::TempDir();
};

TEST_P(DeviceDeathTest, AStickyErrorFailsTheCallAndEndsTheProcess) {
  auto fault = [] {
    if (GetParam() == "cpu") return absl::InternalError("an illegal memory access");
    WriteWildly();
    return absl::OkStatus();
  };
  EXPECT_EXIT(ServeUntilFault(GetParam(), store_, fault), ExitedWithCode(1),
              AllOf(HasSubstr("first: OK"), HasSubstr("second: INTERNAL"), HasSubstr("illegal memory access"),
                    HasSubstr("the device is lost"), HasSubstr("health is off")));
}

TEST_P(DeviceDeathTest, AHangEndsTheProcess) {
  auto fault = [] {
    while (true) pause();
    return absl::OkStatus();
  };
  EXPECT_EXIT(ServeUntilFault(GetParam(), store_, fault), ExitedWithCode(1),
              AllOf(HasSubstr("first: OK"), HasSubstr("has not answered for 3s"), HasSubstr("abandoned")));
}

INSTANTIATE_TEST_SUITE_P(On, DeviceDeathTest, ::testing::Values("cpu", "cuda"),
                         [](const auto& device) { return device.param; });

TEST_F(Programs, WhenAnotherProcessFillsTheGpuOnlyRequestsThatNeedMoreAreRefused) {
  RequireGpu();
  if (!MayContinue()) return;
  StartServer("cuda");
  const std::unique_ptr<Client> client = Client::Connect(address_).value();
  const Array a = RandomArray(DType::kF16, {3, 1024});
  const Array hot = RandomArray(DType::kF16, {1024, 64});
  const Array cold = Array::Allocate(DType::kF16, {1024, 1 << 17}).value();
  std::fill_n(cold.data.get(), cold.bytes(), std::byte{0});
  ASSERT_THAT(client->Put("hot", hot), IsOk());
  ASSERT_THAT(client->Put("cold", cold), IsOk());
  ASSERT_THAT(client->Multiply(a, "hot"), IsOk());

  std::vector<std::shared_ptr<void>> taken;
  for (size_t bytes = size_t{1} << 34; bytes >= 1 << 20; bytes /= 2) {
    for (void* data = nullptr; cudaMalloc(&data, bytes) == cudaSuccess;) taken.emplace_back(data, cudaFree);
  }
  cudaGetLastError();
  EXPECT_THAT(client->Multiply(a, "cold"), Fails(kResourceExhausted, "memory"));
  EXPECT_THAT(client->Multiply(a, cold), Fails(kResourceExhausted, "memory"));
  EXPECT_TRUE(IsProduct(MatrixOf(client->Multiply(a, "hot").value()), {MatrixOf(a), MatrixOf(hot)}));
  EXPECT_THAT(client->CheckHealth(), IsOk());
  taken.clear();
  EXPECT_THAT(client->Multiply(a, "cold"), IsOk());
}

}  // namespace
}  // namespace gemmserve::testing
