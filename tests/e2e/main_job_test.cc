// What gemmserve is for: many callers, each with its own row, and one stored weight.
//
// The weight is random, unless GEMMSERVE_TEST_WEIGHTS names an f16 matrix as gemmctl would.
#include <barrier>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "tensor/array_file.h"
#include "tests/e2e/programs.h"
#include "tests/support/gpu.h"

namespace gemmserve::testing {
namespace {

class MainJobTest : public Programs, public ::testing::WithParamInterface<std::string> {
  void SetUp() override {
    if (GetParam() != "cpu") RequireGpu();
    if (MayContinue()) StartServer(GetParam());
  }
};

TEST_P(MainJobTest, ConcurrentRowsAreBatchedRightAndTheSameAsAlone) {
  constexpr int kCallers = 256;
  constexpr int kRounds = 4;
  const char* given = std::getenv("GEMMSERVE_TEST_WEIGHTS");
  const std::string path = given != nullptr ? given : Save("w.npy", RandomArray(DType::kF16, {768, 3072}));
  const Array w = LoadArray(ArrayPath::Parse(path)).value();
  ASSERT_THAT(Ctl({"put", "c_fc", path}), Exits(0, "F16"));
  const Array rows = RandomArray(DType::kF16, {kCallers, w.shape[0]}, 2);
  const auto client = Client::Connect(address_).value();
  auto multiply = [&](int caller) {
    return client->Multiply(Array::Borrow(rows.type, {rows.shape[1]}, MatrixOf(rows).At(caller, 0)), "c_fc").value();
  };

  std::vector<std::string> together(kRounds, std::string(kCallers * w.shape[1] * 2, '\0'));
  {
    std::barrier start(kCallers);
    std::vector<std::jthread> callers;
    for (int caller = 0; caller < kCallers; ++caller) {
      callers.emplace_back([&, caller] {
        for (std::string& results : together) {
          start.arrive_and_wait();
          std::ranges::copy(BytesOf(multiply(caller)), results.begin() + caller * w.shape[1] * 2);
        }
      });
    }
  }
  const std::string metrics = HttpGet(metrics_address_, "/metrics");
  const double batches = MetricIn(metrics, "batch_requests_count");
  std::cout << kCallers * kRounds << " requests ran in " << batches << " batches\n";
  EXPECT_EQ(MetricIn(metrics, "batch_requests_sum"), kCallers * kRounds);
  EXPECT_LT(batches, kCallers * kRounds);

  std::string alone;
  for (int caller = 0; GetParam() != "cpu" && caller < kCallers; ++caller) alone += BytesOf(multiply(caller));
  for (const std::string& results : together) {
    const Array d = Array::Borrow(DType::kF16, {kCallers, w.shape[1]}, results.data());
    EXPECT_TRUE(IsProduct(MatrixOf(d), {MatrixOf(rows), MatrixOf(w)}));
    EXPECT_TRUE(GetParam() == "cpu" || results == alone);
  }
}

INSTANTIATE_TEST_SUITE_P(On, MainJobTest, ::testing::Values("cpu", "cuda"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace gemmserve::testing
