// MultiplyStream and HoldOperand, as a client generated from the proto sees them.
#include <atomic>
#include <thread>

#include "absl/time/clock.h"
#include "tests/e2e/served.h"

namespace gemmserve::testing {
namespace {

using enum absl::StatusCode;

class StreamTest : public Served {
 protected:
  void SetUp() override {
    Start("cpu", 512);
    ASSERT_THAT(client_->Put("b", b_), IsOk());
  }

  static void Add(v1::MultiplyStreamRequest& message, int64_t id, const v1::MultiplyRequest& request) {
    v1::StreamCall& call = *message.add_calls();
    call.set_id(id);
    *call.mutable_request() = request;
  }

  const Array a_ = RandomArray(DType::kF32, {2, 8}, 1);
  const Array b_ = RandomArray(DType::kF32, {8, 8}, 2);
  grpc::ClientContext context_;
};

TEST_F(StreamTest, ABadOrLateRequestFailsAloneAndTheRestComeAfterTheHalfClose) {
  const auto stream = stub_->MultiplyStream(&context_);
  v1::MultiplyStreamRequest message;
  for (int id = 0; id < 5; ++id) Add(message, id, RequestOf(a_, id == 1 ? "absent" : "b"));
  message.mutable_calls(2)->clear_request();
  message.mutable_calls(3)->set_timeout_microseconds(-1);
  ASSERT_TRUE(stream->Write({}) && stream->Write(message) && stream->WritesDone());
  std::map<int64_t, absl::StatusCode> codes;
  for (v1::MultiplyStreamResponse response; stream->Read(&response);) {
    for (const v1::StreamResult& result : response.results()) {
      codes[result.id()] = static_cast<absl::StatusCode>(result.error().code());
      EXPECT_TRUE(result.has_error() || IsProduct(MatrixOf(ResultOf(result.response())), {MatrixOf(a_), MatrixOf(b_)}));
    }
  }
  EXPECT_TRUE(stream->Finish().ok());
  EXPECT_EQ(codes, (std::map<int64_t, absl::StatusCode>{
                       {0, kOk}, {1, kNotFound}, {2, kInvalidArgument}, {3, kDeadlineExceeded}, {4, kOk}}));
}

TEST_F(StreamTest, AMessageOfTooManyRequestsEndsTheStream) {
  const auto stream = stub_->MultiplyStream(&context_);
  v1::MultiplyStreamRequest message;
  for (int i = 0; i <= wire::kMostStreamCalls; ++i) message.add_calls();
  stream->Write(message);
  EXPECT_THAT(wire::FromGrpc(stream->Finish()), Fails(kResourceExhausted, "the limit is 4096"));
}

TEST_F(StreamTest, TheServerStopsReadingWhileResultsAreUnfinished) {
  constexpr int kMessages = 12;
  constexpr int kEach = 1024;
  ASSERT_THAT(Call(RequestOf(a_, "b")), IsOk());
  engine_->SetStalled(true);
  const auto stream = stub_->MultiplyStream(&context_);
  const std::jthread writer([&] {
    v1::MultiplyStreamRequest message;
    for (int i = 0; i < kEach; ++i) Add(message, i, RequestOf(a_, "b"));
    for (int i = 0; i < kMessages; ++i) EXPECT_TRUE(stream->Write(message));
    stream->WritesDone();
  });
  EXPECT_TRUE(Eventually([&] { return Metric("queue_depth") >= 2 * kEach; }));
  absl::SleepFor(absl::Milliseconds(100));
  EXPECT_LE(Metric("queue_depth"), 4 * kEach);
  engine_->SetStalled(false);
  int succeeded = 0;
  for (v1::MultiplyStreamResponse response; stream->Read(&response);) {
    succeeded += static_cast<int>(std::ranges::count_if(response.results(), &v1::StreamResult::has_response));
  }
  EXPECT_EQ(succeeded, kMessages * kEach);
}

TEST_F(StreamTest, AClientThatNeverReadsStarvesNobodyAndLeavesNothing) {
  const auto stream = stub_->MultiplyStream(&context_);
  v1::MultiplyStreamRequest message;
  ASSERT_THAT(client_->Put("wide", RandomArray(DType::kF32, {8, 500000})), IsOk());
  for (int i = 0; i < 200; ++i) Add(message, i, RequestOf(a_, "wide"));
  ASSERT_TRUE(stream->Write(message));
  EXPECT_TRUE(Eventually([&] { return Metric("staging_refusals_total") > 0; }));
  EXPECT_THAT(client_->Multiply(a_, "wide"), IsOk());
  context_.TryCancel();
  EXPECT_EQ(stream->Finish().error_code(), grpc::CANCELLED);
}

TEST_F(StreamTest, AHeldOperandLastsAsLongAsItsCall) {
  const auto stream = stub_->HoldOperand(&context_);
  v1::HoldOperandRequest hold;
  *hold.mutable_b() = MessageOf(b_);
  hold.set_a_type(v1::DATA_TYPE_F32);
  for (const size_t offset : {0, 100, 200}) {
    hold.mutable_b()->set_data(BytesOf(b_).substr(offset, 100));
    ASSERT_TRUE(stream->Write(hold));
  }
  v1::HoldOperandResponse held;
  ASSERT_TRUE(stream->Read(&held));
  v1::MultiplyRequest request = RequestOf(a_, "");
  request.mutable_layers(0)->mutable_b()->set_held(held.name());
  EXPECT_TRUE(IsProduct(MatrixOf(ResultOf(Call(request).value())), {MatrixOf(a_), MatrixOf(b_)}));
  request.set_output_type(v1::DATA_TYPE_F64);
  EXPECT_THAT(Call(request), Fails(kInvalidArgument, "held for products in f32"));
  stream->WritesDone();
  EXPECT_TRUE(stream->Finish().ok());
  EXPECT_EQ(Call(request).status().code(), kNotFound);
}

TEST_F(StreamTest, AHeldOperandMustHaveItsSize) {
  for (const auto& [rows, words] : {std::pair(9, "ends before"), {7, "goes on after"}}) {
    grpc::ClientContext context;
    const auto stream = stub_->HoldOperand(&context);
    v1::HoldOperandRequest hold;
    *hold.mutable_b() = MessageOf(b_);
    hold.mutable_b()->set_rows(rows);
    hold.set_a_type(v1::DATA_TYPE_F32);
    stream->WriteLast(hold, {});
    EXPECT_THAT(wire::FromGrpc(stream->Finish()), Fails(kInvalidArgument, words));
  }
}

}  // namespace
}  // namespace gemmserve::testing
