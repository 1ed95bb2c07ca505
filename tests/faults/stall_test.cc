// Clients that stop reading or sending, requests that expire in the queue, and connections that grow old.
#include <grpcpp/generic/generic_stub.h>

#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "tests/e2e/served.h"
#include "tests/faults/sockets.h"
#include "tests/faults/stalling_channel.h"

namespace gemmserve::testing {
namespace {

using enum absl::StatusCode;

class StallTest : public Served {
 protected:
  void SetUp() override {
    options_.stall_time = absl::Seconds(3);
    Start();
    ASSERT_THAT(client_->Put("wide", RandomArray(DType::kF32, {2, 1 << 20})), IsOk());
    // gRPC would otherwise take megabytes on behalf of a client that does not read.
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    channel_ = RawChannel(server_->address(), grpc::InsecureChannelCredentials(), arguments);
    slow_ = v1::GemmService::NewStub(channel_);
  }

  void ExpectCutOff() {
    EXPECT_THAT(Call(request_), IsOk());
    EXPECT_TRUE(IsServing(channel_));
    EXPECT_TRUE(Eventually([&] { return Metric("stalled_calls_total") >= 1; }));
    AwaitMetric("staging_used_bytes", 0);
  }

  const v1::MultiplyRequest request_ = RequestOf(RandomArray(DType::kF32, {1, 2}), "wide");
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<v1::GemmService::Stub> slow_;
  grpc::ClientContext context_;
};

TEST_F(StallTest, AReplyThatIsNotRead) {
  grpc::CompletionQueue queue;
  void* tag = nullptr;
  bool ok = false;
  const auto call = grpc::GenericStub(channel_).PrepareCall(&context_, "/gemmserve.v1.GemmService/Multiply", &queue);
  call->StartCall(this);
  queue.Next(&tag, &ok);
  call->WriteLast(wire::Serialize(request_), {}, this);
  queue.Next(&tag, &ok);
  ExpectCutOff();
  grpc::ByteBuffer reply;
  call->Read(&reply, this);
  queue.Next(&tag, &ok);
  EXPECT_FALSE(ok);
}

TEST_F(StallTest, AStreamThatIsNotRead) {
  const auto stream = slow_->MultiplyStream(&context_);
  v1::MultiplyStreamRequest message;
  for (int i = 0; i < 3; ++i) *message.add_calls()->mutable_request() = request_;
  ASSERT_TRUE(stream->Write(message));
  ExpectCutOff();
  v1::MultiplyStreamResponse response;
  EXPECT_FALSE(stream->Read(&response));
}

TEST_F(StallTest, ADownloadThatIsNotRead) {
  v1::DownloadRequest request;
  request.set_name("wide");
  const auto reader = slow_->Download(&context_, request);
  ExpectCutOff();
  AwaitMetric(R"(requests_total{code="CANCELLED",method="Download"})", 1);
}

TEST_F(StallTest, ARequestThatStopsHalfway) {
  int stalled = 0;
  for (const char* method : {"/gemmserve.v1.GemmService/Multiply", "/inference.GRPCInferenceService/ModelInfer"}) {
    const StallingChannel channel(Dial(server_->address()), 10000);
    EXPECT_THAT(RawCall(channel.get(), method, std::string(20000, 'x')), Fails(kCancelled, ""));
    EXPECT_EQ(Metric("stalled_calls_total"), ++stalled);
  }
  ExpectCutOff();
}

TEST_F(StallTest, AnUploadThatStops) {
  v1::UploadResponse response;
  const auto writer = slow_->Upload(&context_, &response);
  v1::UploadRequest request;
  request.set_name("half");
  request.set_data("1234");
  ASSERT_TRUE(writer->Write(request));
  ExpectCutOff();
  EXPECT_EQ(writer->Finish().error_code(), grpc::CANCELLED);
  EXPECT_TRUE(
      Eventually([&] { return std::ranges::distance(std::filesystem::directory_iterator(options_.store)) == 1; }));
}

TEST_F(StallTest, AHeldOperandThatStopsButNotOneThatIsWholeOrAnIdleStream) {
  v1::HoldOperandRequest hold;
  *hold.mutable_b() = MessageOf(RandomArray(DType::kF32, {2, 2}));
  hold.set_a_type(v1::DATA_TYPE_F32);
  grpc::ClientContext whole_context;
  const auto whole = slow_->HoldOperand(&whole_context);
  v1::HoldOperandResponse held;
  ASSERT_TRUE(whole->Write(hold) && whole->Read(&held));
  grpc::ClientContext idle_context;
  const auto idle = slow_->MultiplyStream(&idle_context);
  v1::MultiplyStreamRequest message;
  *message.add_calls()->mutable_request() = request_;
  message.mutable_calls(0)->mutable_request()->mutable_layers(0)->mutable_b()->set_held(held.name());
  auto multiplies = [&] {
    v1::MultiplyStreamResponse response;
    return idle->Write(message) && idle->Read(&response) && response.results(0).has_response();
  };
  EXPECT_TRUE(multiplies());

  const auto half = slow_->HoldOperand(&context_);
  hold.mutable_b()->set_rows(3);
  ASSERT_TRUE(half->Write(hold));
  ExpectCutOff();
  EXPECT_EQ(half->Finish().error_code(), grpc::CANCELLED);
  EXPECT_TRUE(multiplies());
}

TEST_F(StallTest, APeerThatFallsSilentLosesItsConnection) {
  const File before_the_handshake = Dial(server_->address());
  const File after = Dial(server_->address());
  Send(after, kHttp2Greeting);
  EXPECT_TRUE(Eventually([&] { return HasEnded(before_the_handshake) && HasEnded(after); }));
}

TEST_F(Served, ARequestExpiresOnTimeWhileEveryLaneIsTaken) {
  Start();
  const v1::MultiplyRequest request = RequestOf(RandomArray(DType::kF32, {1, 8}), RandomArray(DType::kF32, {8, 8}));
  engine_->SetStalled(true);
  grpc::ClientContext context;
  const auto stream = stub_->MultiplyStream(&context);
  v1::MultiplyStreamRequest message;
  *message.add_calls()->mutable_request() = request;
  for (int lane = 1; lane <= engine_->info().lanes; ++lane) {
    ASSERT_TRUE(stream->Write(message));
    engine_->AwaitStalledLanes(lane);
  }
  // Behind one that waits for ever.
  v1::StreamCall& hurried = *message.add_calls();
  *hurried.mutable_request() = request;
  hurried.set_id(7);
  hurried.set_timeout_microseconds(20000);
  v1::MultiplyStreamResponse response;
  ASSERT_TRUE(stream->Write(message) && stream->Read(&response));
  EXPECT_EQ(response.results(0).id(), 7);
  EXPECT_EQ(response.results(0).error().code(), grpc::DEADLINE_EXCEEDED);
  EXPECT_EQ(Metric("queue_depth"), 1);

  const double busy = Metric("engine_busy_seconds_total");
  EXPECT_GT(busy, 0.02);
  EXPECT_GT(Metric("engine_busy_seconds_total"), busy);
  engine_->SetStalled(false);
  stream->WritesDone();
  while (stream->Read(&response)) {
  }
  EXPECT_EQ(Metric("engine_busy_seconds_total"), Metric("engine_busy_seconds_total"));
}

TEST_F(Served, ARequestExpiresOnTimeWhileItsWeightsLoad) {
  constexpr int kFiles = 7;  // More than there are loaders.
  Start();
  const auto released = std::make_shared<absl::Notification>();
  engine_->before_load = [released] { released->WaitForNotification(); };
  const Array a = RandomArray(DType::kF32, {1, 8});
  v1::MultiplyStreamRequest message;
  for (int i = 0; i < kFiles; ++i) {
    ASSERT_THAT(client_->Put(std::to_string(i), RandomArray(DType::kF32, {8, 8})), IsOk());
    v1::StreamCall& call = *message.add_calls();
    *call.mutable_request() = RequestOf(a, std::to_string(i));
    call.set_timeout_microseconds(20000);
  }
  grpc::ClientContext context;
  const auto stream = stub_->MultiplyStream(&context);
  stream->WriteLast(message, {});
  int expired = 0;
  for (v1::MultiplyStreamResponse response; stream->Read(&response);) {
    for (const v1::StreamResult& result : response.results())
      expired += static_cast<int>(result.error().code() == grpc::DEADLINE_EXCEEDED);
  }
  EXPECT_EQ(expired, kFiles);
  AwaitMetric("staging_used_bytes", 0);
  released->Notify();
  EXPECT_THAT(Call(RequestOf(a, "0")), IsOk());
  EXPECT_LT(engine_->loads, kFiles);
  EXPECT_THAT(Call(RequestOf(a, std::to_string(kFiles - 1))), IsOk());
  EXPECT_EQ(engine_->rows, 2);
}

TEST_F(Served, ConnectionsAgeOutWithoutALostRequest) {
  options_.connection_age = absl::Milliseconds(100);
  Start();
  const v1::MultiplyRequest request = RequestOf(RandomArray(DType::kF32, {1, 8}), RandomArray(DType::kF32, {8, 8}));
  const std::shared_ptr<grpc::Channel> channel = RawChannel(server_->address());
  stub_ = v1::GemmService::NewStub(channel);
  grpc::ClientContext context;
  const auto stream = stub_->MultiplyStream(&context);
  {
    const std::jthread caller([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        ASSERT_THAT(Call(request), IsOk());
      }
    });
    for (int aged = 0; aged < 10; ++aged) {
      ASSERT_TRUE(channel->WaitForConnected(absl::ToChronoTime(absl::Now() + absl::Minutes(1))));
      ASSERT_TRUE(channel->WaitForStateChange(GRPC_CHANNEL_READY, absl::ToChronoTime(absl::Now() + absl::Minutes(1))));
    }
  }
  v1::MultiplyStreamRequest message;
  *message.add_calls()->mutable_request() = request;
  v1::MultiplyStreamResponse response;
  ASSERT_TRUE(stream->Write(message) && stream->Read(&response));
  EXPECT_TRUE(response.results(0).has_response());
}

}  // namespace
}  // namespace gemmserve::testing
