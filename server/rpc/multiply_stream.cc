#include "server/rpc/multiply_stream.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "google/protobuf/arena.h"
#include "proto/errors.h"
#include "server/rpc/multiplication.h"
#include "server/rpc/request_stream.h"

namespace gemmserve {
namespace {

constexpr int64_t kMessageBytes = 2 << 20;

int64_t OperandBytes(const v1::MultiplyRequest& request) {
  size_t bytes = request.a().data().size();
  for (const v1::Layer& layer : request.layers()) {
    bytes += layer.b().matrix().data().size() + layer.c().data().size() + layer.bias().matrix().data().size();
  }
  return static_cast<int64_t>(bytes);
}

class Stream final : public RequestStream<v1::StreamResult> {
 public:
  Stream(Backend& backend, grpc::CallbackServerContext& context) : RequestStream(backend, context, kMessageBytes) {}

 private:
  class Call final : public Multiplication {
   public:
    Call(Stream& stream, const v1::StreamCall& call, absl::Time now)
        : Multiplication(stream.backend(), Method::kMultiplyStream),
          stream_(stream),
          id_(call.id()),
          operand_bytes_(OperandBytes(call.request())),
          pass_(stream.backend().gate.Enter()) {
      client = stream.client();
      arrival = now;
      deadline = call.timeout_microseconds() == 0
                     ? stream.deadline()
                     : std::min(stream.deadline(), now + absl::Microseconds(call.timeout_microseconds()));
    }

    bool admitted() const { return pass_ != nullptr; }
    bool IsCancelled() const override { return stream_.cancelled(); }

   private:
    void Reply(const absl::Status& status, v1::MultiplyResponse response) override {
      Result result{.bytes = static_cast<int64_t>(response.d().data().size() + response.indices().size()),
                    .pass = std::move(pass_)};
      result.message.set_id(id_);
      if (status.ok()) {
        *result.message.mutable_response() = std::move(response);
      } else {
        *result.message.mutable_error() = wire::EncodeError(status);
      }
      Stream& stream = stream_;
      const int64_t operand_bytes = operand_bytes_;
      delete this;
      stream.Answer(operand_bytes, std::move(result));
    }

    Stream& stream_;
    int64_t id_;
    int64_t operand_bytes_;
    Gate::Pass pass_;
  };

  absl::Status Receive(grpc::ByteBuffer& bytes) override {
    google::protobuf::Arena arena;
    auto& message = *google::protobuf::Arena::Create<v1::MultiplyStreamRequest>(&arena);
    ABSL_RETURN_IF_ERROR(ParseRequest(bytes, message));
    if (message.calls_size() > wire::kMostStreamCalls) {
      return wire::InvalidField(
          "calls", absl::StrCat("has ", message.calls_size(), " entries, and the limit is ", wire::kMostStreamCalls),
          absl::StatusCode::kResourceExhausted);
    }
    int64_t operand_bytes = 0;
    for (const v1::StreamCall& call : message.calls()) operand_bytes += OperandBytes(call.request());
    Open(message.calls_size(), operand_bytes);

    const absl::Time now = absl::Now();
    std::vector<Multiplication::Arrival> arrivals;
    arrivals.reserve(message.calls_size());
    for (const v1::StreamCall& call : message.calls()) {
      auto* started = new Call(*this, call, now);
      if (started->admitted()) {
        arrivals.push_back({started, &call.request()});
      } else {
        started->Finish(StoppingError());
      }
    }
    Multiplication::Start(arrivals);
    return absl::OkStatus();
  }

  grpc::ByteBuffer Pack(std::span<Result> results) override {
    v1::MultiplyStreamResponse message;
    message.mutable_results()->Reserve(static_cast<int>(results.size()));
    for (Result& result : results) message.mutable_results()->Add(std::move(result.message));
    return wire::Serialize(message);
  }
};

}  // namespace

grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* StartMultiplyStream(Backend& backend,
                                                                                 grpc::CallbackServerContext& context) {
  return new Stream(backend, context);
}

}  // namespace gemmserve
