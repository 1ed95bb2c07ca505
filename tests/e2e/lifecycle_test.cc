// Deadlines, cancellation, overload, stopping and a lost device.
#include <future>
#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "tests/e2e/served.h"

namespace gemmserve::testing {
namespace {

using enum absl::StatusCode;
using Answer = std::future<absl::StatusOr<v1::MultiplyResponse>>;

class LifecycleTest : public Served {
 protected:
  void SetUp() override {
    options_.device_lost = [this](const absl::Status&) { lost_.Notify(); };
    Start();
  }

  Answer Send(const v1::MultiplyRequest& request) const {
    return std::async(std::launch::async, [this, request] { return Call(request); });
  }

  // Leaves one request in each lane.
  std::vector<Answer> Stall() {
    engine_->SetStalled(true);
    std::vector<Answer> answers;
    for (int lane = 1; lane <= engine_->info().lanes; ++lane) {
      answers.push_back(Send(small_));
      engine_->AwaitStalledLanes(lane);
    }
    return answers;
  }

  void Release(std::vector<Answer>& answers) {
    engine_->SetStalled(false);
    for (Answer& answer : answers) EXPECT_THAT(answer.get(), IsOk());
  }

  const Array b_ = RandomArray(DType::kF32, {8, 8}, 2);
  const v1::MultiplyRequest small_ = RequestOf(RandomArray(DType::kF32, {1, 8}), b_);
  absl::Notification lost_;
};

TEST_F(LifecycleTest, ExpiredAndCancelledRequestsAreAnsweredAndLaunchNothing) {
  // A client whose deadline passes cancels its call, and the server may see either first.
  auto abandoned = [this] {
    return Metric(R"(requests_total{code="DEADLINE_EXCEEDED",method="Multiply"})") +
           Metric(R"(requests_total{code="CANCELLED",method="Multiply"})");
  };
  std::vector<Answer> stalled = Stall();
  EXPECT_EQ(Call(small_, absl::Milliseconds(200)).status().code(), kDeadlineExceeded);
  AwaitMetric("queue_depth", 0);
  EXPECT_TRUE(Eventually([&] { return abandoned() == 1; }));

  grpc::ClientContext context;
  v1::MultiplyResponse response;
  auto cancelled = std::async(std::launch::async, [&] { return stub_->Multiply(&context, small_, &response); });
  AwaitMetric("queue_depth", 1);
  context.TryCancel();
  EXPECT_EQ(cancelled.get().error_code(), grpc::CANCELLED);
  for (int i = 0; i < 20; ++i) EXPECT_EQ(Call({}).status().code(), kInvalidArgument);
  AwaitMetric("queue_depth", 0);
  EXPECT_TRUE(Eventually([&] { return abandoned() == 2; }));

  Release(stalled);
  AwaitMetric("staging_used_bytes", 0);
  EXPECT_EQ(engine_->rows, std::ssize(stalled));
}

TEST_F(LifecycleTest, AStormOfShortDeadlinesLeavesNothingBehind) {
  {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) {
      thread = std::jthread([this] {
        for (int i = 0; i < 200; ++i) {
          EXPECT_THAT(Call(small_, absl::Microseconds(20 * i)),
                      ::testing::AnyOf(IsOk(), Fails(kDeadlineExceeded, ""), Fails(kCancelled, ""),
                                       Fails(kUnavailable, "spent most of its time waiting")));
        }
      });
    }
  }
  AwaitMetric("queue_depth", 0);
  EXPECT_THAT(Call(small_), IsOk());
}

TEST_F(LifecycleTest, AFullPoolRefusesItsGreedyClientAndAdmitsAnother) {
  std::vector<Answer> answers = Stall();
  const v1::MultiplyRequest large = RequestOf(RandomArray(DType::kF32, {200000, 8}), b_);
  for (int i = 1; i <= 2; ++i) {
    answers.push_back(Send(large));
    AwaitMetric("queue_depth", i);
  }
  grpc::ClientContext context;
  v1::MultiplyResponse response;
  EXPECT_THAT(wire::FromGrpc(stub_->Multiply(&context, large, &response)), Fails(kUnavailable, "busy"));
  EXPECT_EQ(context.GetServerTrailingMetadata().count("grpc-retry-pushback-ms"), 1);
  EXPECT_EQ(Metric("staging_refusals_total"), 1);
  EXPECT_THAT(client_->CheckHealth(), IsOk());

  auto other = std::async(std::launch::async, [&] { return client_->Multiply(b_, b_); });
  AwaitMetric("queue_depth", 3);
  Release(answers);
  EXPECT_THAT(other.get(), IsOk());
}

TEST_F(LifecycleTest, RunningOutOfMemoryFailsOnlyTheRequestThatCannotFit) {
  engine_->check = [](std::span<const Product> batch) {
    const bool greedy = std::ranges::any_of(batch, [](const Product& product) { return product.rows() == 3; });
    return greedy ? absl::ResourceExhaustedError("out of memory") : absl::OkStatus();
  };
  std::vector<Answer> answers = Stall();
  answers.push_back(Send(small_));
  Answer greedy = Send(RequestOf(RandomArray(DType::kF32, {3, 8}), b_));
  answers.push_back(Send(small_));
  AwaitMetric("queue_depth", 3);
  Release(answers);
  EXPECT_THAT(greedy.get(), Fails(kResourceExhausted, "out of memory"));
  EXPECT_THAT(client_->CheckHealth(), IsOk());
}

TEST_F(LifecycleTest, StoppingFinishesAcceptedWorkAndRefusesTheRest) {
  std::vector<Answer> answers = Stall();
  answers.push_back(Send(small_));
  AwaitMetric("queue_depth", 1);
  const std::jthread stopper([server = std::move(server_)]() mutable { server.reset(); });
  EXPECT_TRUE(Eventually([&] { return !client_->CheckHealth().ok(); }));
  EXPECT_THAT(Call(small_), Fails(kUnavailable, "stopping"));
  Release(answers);
}

TEST_F(LifecycleTest, ALostDeviceFailsTheCallAndTurnsHealthOff) {
  engine_->check = [](auto) { return absl::InternalError("an illegal memory access was encountered"); };
  EXPECT_THAT(Call(small_), Fails(kInternal, "illegal memory access"));
  EXPECT_TRUE(lost_.HasBeenNotified());
  EXPECT_THAT(client_->CheckHealth(), Fails(kUnavailable, "not serving"));
}

TEST_F(LifecycleTest, MetricsCountWhatHappenedAndGainNoSeries) {
  auto series = [this] {
    const std::string text = Scrape();
    return std::ranges::count(text, '\n');
  };
  const int64_t before = series();
  EXPECT_EQ(Metric(R"(requests_total{code="OK",method="Multiply"})"), 0);
  EXPECT_THAT(Call(small_), IsOk());
  EXPECT_EQ(Call(RequestOf(b_, "no\"such")).status().code(), kNotFound);
  EXPECT_EQ(Metric(R"(requests_total{code="OK",method="Multiply"})"), 1);
  EXPECT_EQ(Metric(R"(requests_total{code="NOT_FOUND",method="Multiply"})"), 1);
  EXPECT_EQ(Metric(R"(flops_total{type="f32"})"), 2 * 8 * 8);
  EXPECT_EQ(Metric(R"(batch_bytes_total{direction="in"})"), 4 * (8 + 64));
  EXPECT_EQ(Metric(R"(batch_bytes_total{direction="out"})"), 4 * 8);
  for (const std::string stage : {"queue", "copy_in", "compute", "copy_out", "total"}) {
    EXPECT_EQ(Metric("stage_duration_seconds_count{stage=\"" + stage + "\"}"), 1);
  }
  EXPECT_THAT(Scrape(), ::testing::HasSubstr("gemmserve_device_info{device=\"cpu\""));
  EXPECT_EQ(series(), before);
}

}  // namespace
}  // namespace gemmserve::testing
