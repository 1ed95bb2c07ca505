#include <google/protobuf/text_format.h>

#include <algorithm>

#include "absl/log/check.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "server/engine/cpu_engine.h"
#include "server/inference/framing.h"
#include "server/rpc/call_context.h"
#include "server/rpc/multiplication.h"
#include "tests/fuzz/targets.h"
#include "tests/support/process.h"

namespace gemmserve::testing {
namespace {

std::vector<grpc::Slice> Cut(std::string_view input) {
  std::vector<grpc::Slice> slices;
  for (std::string_view rest = input; !rest.empty(); rest.remove_prefix(slices.back().size())) {
    slices.emplace_back(rest.data(), std::min<size_t>(rest.size(), 1 + static_cast<uint8_t>(rest[0]) % 40));
  }
  return slices;
}

// What is accepted with its tensors taken out is what protobuf reads.
bool RunInference(std::string_view input) {
  const std::vector<grpc::Slice> slices = Cut(input);
  grpc::ByteBuffer bytes(slices.data(), slices.size());
  inference::ModelInferRequest split;
  RawTensors raw;
  if (!ParseInferRequest(bytes, split, raw).ok()) return false;
  for (const absl::Cord& tensor : raw) split.add_raw_input_contents(std::string(tensor));
  inference::ModelInferRequest whole;
  CHECK(whole.ParseFromString(input));
  // Maps have no order, so the bytes may differ.
  CHECK_EQ(split.ByteSizeLong(), whole.ByteSizeLong());
  CHECK(std::ranges::equal(split.raw_input_contents(), whole.raw_input_contents()));
  return true;
}

// However a message is cut into slices, it reads as protobuf reads it whole.
bool RunFraming(std::string_view input) {
  // Fields are counted only in long messages, so each input is tried again with a long field at its end.
  static const std::string padding = [] {
    v1::MultiplyStreamRequest message;
    message.add_calls()->mutable_request()->mutable_a()->set_data(std::string(1 << 20, '\0'));
    return message.SerializeAsString();
  }();
  std::vector<grpc::Slice> slices = Cut(input);
  auto parse = [&slices](v1::MultiplyStreamRequest& message) {
    grpc::ByteBuffer bytes(slices.data(), slices.size());
    return ParseRequest(bytes, message);
  };
  v1::MultiplyStreamRequest whole;
  v1::MultiplyStreamRequest cut;
  const bool valid = whole.ParseFromString(input);
  CHECK_EQ(parse(cut).ok(), valid);
  CHECK(!valid || cut.SerializeAsString() == whole.SerializeAsString());
  slices.emplace_back(padding.data(), padding.size(), grpc::Slice::STATIC_SLICE);
  const absl::Status padded = parse(cut);
  CHECK(!valid || (padded.ok() && cut.calls_size() == whole.calls_size() + 1)) << padded;
  return valid;
}

// All of the server behind gRPC, on the CPU engine.
struct Rig {
  Rig() { WriteWholeFile(directory / "m.safetensors", SampleCheckpoint(std::string(kSampleModel))); }
  TemporaryDirectory directory;
  std::unique_ptr<Engine> engine = MakeCpuEngine(1 << 20).value();
  std::unique_ptr<Store> store = Store::Open(directory.path()).value();
  Backend backend{*engine, *store, {.weight_budget_bytes = 1 << 20, .device_lost = [](const absl::Status& status) {
                                      CHECK_OK(status);
                                    }}};
};

class Answer final : public Multiplication {
 public:
  explicit Answer(Backend& backend) : Multiplication(backend, Method::kMultiply) { arrival = absl::Now(); }
  bool IsCancelled() const override { return false; }

  absl::StatusOr<v1::MultiplyResponse> Await() {
    done_.WaitForNotification();
    return std::move(result_);
  }

 private:
  void Reply(const absl::Status& status, v1::MultiplyResponse response) override {
    if (status.ok()) {
      result_ = std::move(response);
    } else {
      result_ = status;
    }
    done_.Notify();
  }

  absl::StatusOr<v1::MultiplyResponse> result_;
  absl::Notification done_;
};

// Any request is refused or gets a well-formed result, and leaves nothing behind.
bool RunValidation(std::string_view input) {
  static Rig rig;
  v1::MultiplyRequest request;
  if (!request.ParseFromString(input)) return false;
  CHECK_EQ(rig.backend.staging.used(), 0);
  Answer answer(rig.backend);
  Multiplication::Start({{{&answer, &request}}});
  const absl::StatusOr<v1::MultiplyResponse> response = answer.Await();
  if (response.ok()) {
    CHECK_OK(wire::DecodeWithData(response->d(), "d"));
  }
  return response.ok();
}

}  // namespace

std::vector<FuzzTarget> RequestTargets() {
  FuzzTarget framing{"framing", RunFraming};
  FuzzTarget validation{"validation", RunValidation};
  const std::string a = "a { type: DATA_TYPE_F16 rows: 2 cols: 3 data: '<<<<<<<<<<<<' } ";
  const std::string b =
      "b { matrix { type: DATA_TYPE_BF16 rows: 3 cols: 1 order: ORDER_COLUMN_MAJOR data: '>>>>>>' } } ";
  const std::vector<std::string> texts = {
      a + "layers { " + b + "alpha: 2 beta: 1 c { type: DATA_TYPE_F32 rows: 2 cols: 1 data: '>>>>>>>>' } }",
      a + "layers { b { stored: 'm/s' range { first: 1 count: 1 } } transpose_b: true } priority: PRIORITY_LOW",
      a + "layers { b { stored: 'm/s' } } output_order: ORDER_COLUMN_MAJOR output_leading_dimension: 5",
      a + "layers { b { stored: 'm/w' } bias { stored: 'm/b' } activation: ACTIVATION_GELU normalize: true } " +
          "layers { b { stored: 'm/w' } transpose_b: true } top_k: 2 precision: PRECISION_FAST",
      a + "model { name: 'm' } output_type: DATA_TYPE_F64",
      "a { type: DATA_TYPE_F64 rows: 3 leading_dimension: 2 count: 0 } transpose_a: true layers { " + b + "}",
      std::string("a { type: DATA_TYPE_F32 rows: 2 count: 2 } layers { b { matrix { type: DATA_TYPE_F32 cols: 3 } } }"),
  };
  for (const std::string& text : texts) {
    v1::MultiplyStreamRequest message;
    v1::StreamCall& call = *message.add_calls();
    call.set_id(1);
    CHECK(google::protobuf::TextFormat::ParseFromString(text, call.mutable_request())) << text;
    framing.seeds.push_back(message.SerializeAsString());
    validation.seeds.push_back(call.request().SerializeAsString());
  }
  inference::ModelInferRequest infer;
  CHECK(google::protobuf::TextFormat::ParseFromString(
      "model_name: 'm' id: '1' parameters { key: 'priority' value { int64_param: 1 } } outputs { name: 'D' } "
      "inputs { name: 'A' datatype: 'FP32' shape: [1, 2] contents { fp32_contents: [1, 2] } } "
      "raw_input_contents: ['12345678', '']",
      &infer));
  return {framing, validation, {"inference", RunInference, {infer.SerializeAsString()}}};
}

}  // namespace gemmserve::testing
