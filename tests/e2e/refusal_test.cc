// A bad request is told what is wrong with it, and the server goes on.
#include <grpcpp/generic/generic_stub.h>

#include <random>

#include "tests/e2e/served.h"

namespace gemmserve::testing {
namespace {

using enum absl::StatusCode;
using Request = v1::MultiplyRequest;

class RefusalTest : public Served {
 protected:
  void SetUp() override {
    Start();
    raw_.emplace(RawChannel(server_->address()));
    ASSERT_THAT(client_->Put("two", std::map<std::string, Array>{{"x", b_}, {"y", b_}}), IsOk());
  }

  // Sends `bytes` as they are.
  absl::StatusOr<v1::MultiplyResponse> CallRaw(const std::vector<std::string>& pieces) {
    const std::vector<grpc::Slice> slices(pieces.begin(), pieces.end());
    grpc::ClientContext context;
    grpc::CompletionQueue queue;
    grpc::ByteBuffer answer;
    grpc::Status status;
    const auto call =
        raw_->PrepareUnaryCall(&context, "/gemmserve.v1.GemmService/Multiply", {slices.data(), slices.size()}, &queue);
    call->StartCall();
    call->Finish(&answer, &status, this);
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    if (!status.ok()) return wire::FromGrpc(status);
    v1::MultiplyResponse response;
    EXPECT_THAT(wire::Parse(answer, response), IsOk());
    return response;
  }

  const Array a_ = RandomArray(DType::kF32, {20, 30}, 1);
  const Array b_ = RandomArray(DType::kF32, {30, 40}, 2);
  std::optional<grpc::GenericStub> raw_;
};

TEST_F(RefusalTest, EachFaultNamesItsField) {
  struct Case {
    absl::StatusCode code;
    std::string words;
    std::function<void(Request&, v1::Matrix&, v1::Layer&)> spoil;
  };
#define SPOIL(statements)                                                                                    \
  []([[maybe_unused]] Request& request, [[maybe_unused]] v1::Matrix& a, [[maybe_unused]] v1::Layer& layer) { \
    statements;                                                                                              \
  }
  const std::vector<Case> cases = {
      {kInvalidArgument, "a is missing", SPOIL(request.clear_a())},
      {kInvalidArgument, "layers has 0", SPOIL(request.clear_layers())},
      {kInvalidArgument, "layers[0].b is missing", SPOIL(layer.clear_b())},
      {kInvalidArgument, "a.type is 0", SPOIL(a.clear_type())},
      {kInvalidArgument, "a.order is 9", SPOIL(a.set_order(static_cast<v1::Order>(9)))},
      {kInvalidArgument, "a.rows is -1", SPOIL(a.set_rows(-1))},
      {kInvalidArgument, "a.cols is 4294967326", SPOIL(a.set_cols((1LL << 32) + 30))},
      {kInvalidArgument, "a.count is -1", SPOIL(a.set_count(-1))},
      {kInvalidArgument, "a has more than 2^62 bytes", SPOIL(a.set_rows(INT32_MAX); a.set_cols(INT32_MAX))},
      {kInvalidArgument, "a.leading_dimension is 29", SPOIL(a.set_leading_dimension(29))},
      {kInvalidArgument, "a.data has 3 bytes, but 20 x 30 f32 takes 2400", SPOIL(a.set_data("abc"))},
      {kInvalidArgument, "layers[0].b.matrix.data", SPOIL(layer.mutable_b()->mutable_matrix()->set_cols(41))},
      {kInvalidArgument, "op(A) is 20 x 30 and op(B) is 40 x 30; without transpose_b",
       SPOIL(layer.set_transpose_b(true))},
      {kInvalidArgument, "layers[0].c is missing", SPOIL(layer.set_beta(1))},
      {kInvalidArgument, "layers[0].c is 20 x 30, but the product is 20 x 40",
       SPOIL(layer.set_beta(1); *layer.mutable_c() = a)},
      {kInvalidArgument, "layers[0].alpha is 1e+300", SPOIL(layer.set_alpha(1e300))},
      {kInvalidArgument, "cannot be paired with 2",
       SPOIL(a.set_rows(10); a.set_count(2); layer.mutable_b()->mutable_matrix()->set_cols(10);
             layer.mutable_b()->mutable_matrix()->set_count(4))},
      {kInvalidArgument, "output_type is 7", SPOIL(request.set_output_type(static_cast<v1::DataType>(7)))},
      {kInvalidArgument, "output_leading_dimension is 39", SPOIL(request.set_output_leading_dimension(39))},
      {kInvalidArgument, "precision is 7", SPOIL(request.set_precision(static_cast<v1::Precision>(7)))},
      {kInvalidArgument, "priority is 7", SPOIL(request.set_priority(static_cast<v1::Priority>(7)))},
      {kInvalidArgument, "layers[0] has a field number 99", SPOIL(layer.mutable_unknown_fields()->AddVarint(99, 1))},
      {kInvalidArgument, "not a valid name", SPOIL(layer.mutable_b()->set_stored("../store/two"))},
      {kInvalidArgument, "holds 2 tensors", SPOIL(layer.mutable_b()->set_stored("two"))},
      {kInvalidArgument, "range is 1 from 1",
       SPOIL(layer.mutable_b()->set_stored("two/x"); layer.mutable_b()->mutable_range()->set_first(1);
             layer.mutable_b()->mutable_range()->set_count(1))},
      {kInvalidArgument, "layers has 65 entries",
       SPOIL(while (request.layers_size() < 65) * request.add_layers() = layer)},
      {kInvalidArgument,
       "layers[1].b does not fit the layer before: its result is 20 x 40 and op(B) is 30 x 40; with transpose_b",
       SPOIL(*request.add_layers() = layer)},
      {kInvalidArgument, "layers must be empty", SPOIL(request.mutable_model()->set_name("two"))},
      {kInvalidArgument, "layers[0].activation is 9", SPOIL(layer.set_activation(static_cast<v1::Activation>(9)))},
      {kInvalidArgument, "layers[0].bias is missing", SPOIL(layer.mutable_bias())},
      {kInvalidArgument, "layers[0].bias is 30 x 40, and must be one row or column of 40",
       SPOIL(layer.mutable_bias()->set_stored("two/x"))},
      {kInvalidArgument, "top_k is -1", SPOIL(request.set_top_k(-1))},
      {kInvalidArgument, "output_order must be row-major",
       SPOIL(request.set_top_k(1); request.set_output_order(v1::ORDER_COLUMN_MAJOR))},
      {kInvalidArgument, "indices_shared needs a top_k", SPOIL(request.mutable_indices_shared())},
      {kNotFound, "no file \"three\"", SPOIL(layer.mutable_b()->set_stored("three"))},
      {kNotFound, "no tensor \"z\"", SPOIL(layer.mutable_b()->set_stored("two/z"))},
      {kNotFound, "layers[0].b.held", SPOIL(layer.mutable_b()->set_held("guess"))},
      {kNotFound, "output_shared", SPOIL(request.mutable_output_shared()->set_region("guess"))},
      {kAborted, "not 5", SPOIL(layer.mutable_b()->set_stored("two/x"); layer.mutable_b()->set_version(5))},
      {kResourceExhausted, "the limit is 16777216", SPOIL(request.set_output_leading_dimension(INT32_MAX))},
  };
#undef SPOIL
  for (const Case& one : cases) {
    Request request = RequestOf(a_, b_);
    one.spoil(request, *request.mutable_a(), *request.mutable_layers(0));
    EXPECT_THAT(Call(request), Fails(one.code, one.words));
  }
  EXPECT_EQ(engine_->rows, 0);
  EXPECT_THAT(Call(RequestOf(a_, "two/y")), IsOk());
}

TEST_F(RefusalTest, ATinyRequestWithAHugeResultAndAHugeRequest) {
  const Array column = RandomArray(DType::kF16, {100000, 1});
  const Array row = RandomArray(DType::kF16, {1, 100000});
  EXPECT_THAT(Call(RequestOf(column, row)), Fails(kResourceExhausted, "d would take 20000000000 bytes"));
  EXPECT_THAT(Call(RequestOf(RandomArray(DType::kF64, {80000, 30}), b_)), Fails(kResourceExhausted, "16777216"));
}

TEST_F(RefusalTest, ATinyRequestWithHugeScores) {
  Request request = RequestOf(RandomArray(DType::kF16, {1, 0}), RandomArray(DType::kF16, {0, INT32_MAX}));
  request.set_top_k(1);
  EXPECT_THAT(Call(request), Fails(kResourceExhausted, "layers[0] would take 8589934588 bytes"));
  request.set_top_k(2000000);
  EXPECT_THAT(Call(request), Fails(kResourceExhausted, "top_k is 2000000, and the limit is 1048576"));
}

TEST_F(RefusalTest, ErrorsCarryAnErrorInfo) {
  grpc::ClientContext context;
  v1::MultiplyResponse response;
  v1::Error error;
  v1::ErrorInfo info;
  ASSERT_TRUE(error.ParseFromString(stub_->Multiply(&context, {}, &response).error_details()));
  EXPECT_EQ(error.details(0).type_url(), "type.googleapis.com/google.rpc.ErrorInfo");
  ASSERT_TRUE(info.ParseFromString(error.details(0).value()));
  EXPECT_EQ(info.reason(), "INVALID_FIELD");
  EXPECT_EQ(info.metadata().at("field"), "a");
}

// Serialised messages merge when they are joined, which gives fields in any order, and more than once.
TEST_F(RefusalTest, AnyValidEncodingCutAnywhereGivesTheSameResult) {
  const Request whole = RequestOf(a_, b_);
  const absl::Cord expected = Call(whole).value().d().data();
  std::vector<Request> parts(5);
  parts[0].mutable_a()->set_data(whole.a().data());
  parts[1].mutable_a()->set_rows(20);
  parts[2].mutable_a()->set_cols(30);
  parts[3].mutable_a()->set_type(v1::DATA_TYPE_F32);
  *parts[4].mutable_layers() = whole.layers();
  const std::string overridden = [] {
    Request stale;
    *stale.mutable_a() = MessageOf(RandomArray(DType::kF64, {50, 50}));
    return stale.SerializeAsString();
  }();
  std::mt19937 random(3);
  for (int i = 0; i < 100; ++i) {
    std::ranges::shuffle(parts, random);
    std::string bytes = i % 2 == 0 ? overridden : "";
    for (const Request& part : parts) bytes += part.SerializeAsString();
    std::vector<std::string> pieces;
    for (size_t offset = 0; offset < bytes.size(); offset += pieces.back().size()) {
      pieces.push_back(bytes.substr(offset, 1 + random() % (random() % 2 == 0 ? 8 : 3000)));
    }
    ASSERT_EQ(CallRaw(pieces).value().d().data(), expected);
  }
}

TEST_F(RefusalTest, DamagedBytesNeverStopTheServer) {
  EXPECT_THAT(CallRaw({"\xff\xff\xff"}), Fails(kInvalidArgument, "not a valid gemmserve.v1.MultiplyRequest"));
  const std::string valid =
      RequestOf(RandomArray(DType::kF16, {2, 3}), RandomArray(DType::kF16, {3, 2})).SerializeAsString();
  std::mt19937 random(4);
  for (int i = 0; i < 2000; ++i) {
    std::string bytes = valid;
    for (int changes = 0; changes <= i % 3; ++changes) bytes[random() % bytes.size()] = static_cast<char>(random());
    EXPECT_THAT(CallRaw({bytes}).status().code(),
                ::testing::AnyOf(kOk, kInvalidArgument, kNotFound, kResourceExhausted));
  }
  EXPECT_THAT(client_->CheckHealth(), IsOk());
}

TEST_F(RefusalTest, MillionsOfTinyFieldsAreRefusedBeforeTheyAreParsed) {
  // Empty layers, and unknown numbers (tag 0x78) within an unknown group (tag 0x7b).
  for (const auto& [start, field] : {std::pair("", std::string("\x1a\0", 2)), {"{", "x\x01"}}) {
    std::string bytes = start;
    while (bytes.size() < 8 << 20) bytes += field;
    EXPECT_THAT(CallRaw({bytes}), Fails(kResourceExhausted, "fields, which is the limit"));
  }
}

TEST_F(RefusalTest, OnlyLoopbackIsOpenByDefault) {
  for (const char* address :
       {"0.0.0.0:1", "[::]:1", ":1", "1", "192.0.2.1:1", "localhost.example.com:1", "127.0.0.1.example.com:1"}) {
    EXPECT_THAT((ServerOptions{.listen = address}.Check()), Fails(kInvalidArgument, "--allow-unauthenticated"));
    EXPECT_THAT((ServerOptions{.metrics_listen = address}.Check()), Fails(kInvalidArgument, "--allow-unauthenticated"));
    EXPECT_THAT((ServerOptions{.listen = address, .allow_unauthenticated = true}.Check()), IsOk());
  }
  for (const char* address : {"localhost:1", "127.8.9.1:1", "[::1]:1", "unix:/tmp/x"}) {
    EXPECT_THAT((ServerOptions{.listen = address}.Check()), IsOk());
  }
}

TEST_F(RefusalTest, TwoServersNeverShareAPort) {
  ServerOptions second = options_;
  second.listen = server_->address();
  EXPECT_THAT(Server::Start(second, *engine_), Fails(kFailedPrecondition, "another program has it"));
  second = options_;
  second.metrics_listen = server_->metrics_address();
  EXPECT_THAT(Server::Start(second, *engine_), Fails(kFailedPrecondition, "--metrics-listen"));
}

}  // namespace
}  // namespace gemmserve::testing
