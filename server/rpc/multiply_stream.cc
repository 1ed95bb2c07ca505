#include "server/rpc/multiply_stream.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "google/protobuf/arena.h"
#include "proto/errors.h"
#include "server/rpc/call_context.h"
#include "server/rpc/multiplication.h"

namespace gemmserve {
namespace {

// Reading pauses while a stream has this many requests whose results it has not sent, or this much in them.
constexpr int64_t kWindowCalls = 4096;
constexpr int64_t kWindowBytes = 32 << 20;
constexpr int64_t kMessageBytes = 2 << 20;
// More than a result takes besides its data.
constexpr int64_t kResultOverheadBytes = 2048;

class Stream final : public grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer> {
 public:
  Stream(Backend& backend, grpc::CallbackServerContext& context)
      : backend_(backend), context_(context), client_(ClientOf(context)), deadline_(DeadlineOf(context)) {
    StartRead(&incoming_);
  }

 private:
  struct Result {
    v1::StreamResult message;
    int64_t bytes;
    Gate::Pass pass;
  };

  class Call final : public Multiplication {
   public:
    Call(Stream& stream, const v1::StreamCall& call, absl::Time now)
        : Multiplication(stream.backend_, Method::kMultiplyStream),
          stream_(stream),
          id_(call.id()),
          operand_bytes_(OperandBytes(call.request())),
          pass_(stream.backend_.gate.Enter()) {
      client = stream.client_;
      arrival = now;
      deadline = call.timeout_microseconds() == 0
                     ? stream.deadline_
                     : std::min(stream.deadline_, now + absl::Microseconds(call.timeout_microseconds()));
    }

    static int64_t OperandBytes(const v1::MultiplyRequest& request) {
      size_t bytes = request.a().data().size();
      for (const v1::Layer& layer : request.layers())
        bytes += layer.b().matrix().data().size() + layer.c().data().size();
      return static_cast<int64_t>(bytes);
    }

    bool admitted() const { return pass_ != nullptr; }
    bool IsCancelled() const override { return stream_.cancelled_; }

   private:
    void Reply(const absl::Status& status, v1::MultiplyResponse response) override {
      Result result{.bytes = static_cast<int64_t>(response.d().data().size()), .pass = std::move(pass_)};
      result.message.set_id(id_);
      if (status.ok()) {
        *result.message.mutable_response() = std::move(response);
      } else {
        *result.message.mutable_error() = wire::EncodeError(status);
      }
      Stream& stream = stream_;
      const int64_t operand_bytes = operand_bytes_;
      delete this;
      stream.Update([&] {
        stream.bytes_ += result.bytes - operand_bytes;
        stream.results_.push_back(std::move(result));
      });
    }

    Stream& stream_;
    int64_t id_;
    int64_t operand_bytes_;
    Gate::Pass pass_;
  };

  void OnReadDone(bool ok) override {
    google::protobuf::Arena arena;
    auto& message = *google::protobuf::Arena::Create<v1::MultiplyStreamRequest>(&arena);
    absl::Status parsed = ok ? ParseRequest(incoming_, message) : absl::OkStatus();
    if (message.calls_size() > wire::kMostStreamCalls) {
      parsed.Update(wire::InvalidField(
          "calls", absl::StrCat("has ", message.calls_size(), " entries, and the limit is ", wire::kMostStreamCalls),
          absl::StatusCode::kResourceExhausted));
    }
    if (!ok || !parsed.ok()) {
      Update([&] {
        status_ = parsed;
        reads_ = Reads::kEnded;
      });
      return;
    }
    int64_t bytes = 0;
    for (const v1::StreamCall& call : message.calls()) bytes += Call::OperandBytes(call.request());
    Update([&] {
      calls_ += message.calls_size();
      bytes_ += bytes;
    });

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
    Update([&] { reads_ = Reads::kPaused; });
  }

  // After a failed write the others fail too, which drains the results.
  void OnWriteDone(bool /*ok*/) override {
    outgoing_.Clear();
    Update([&] {
      calls_ -= std::ssize(sending_);
      for (const Result& result : sending_) bytes_ -= result.bytes;
      sending_.clear();
    });
  }

  void OnCancel() override { cancelled_ = true; }
  void OnDone() override { delete this; }

  // Makes a change under the lock, and then starts whatever has become possible. The stream may be gone afterwards.
  void Update(absl::FunctionRef<void()> change) {
    absl::ReleasableMutexLock lock(mutex_);
    change();
    const bool read = reads_ == Reads::kPaused && calls_ < kWindowCalls && bytes_ < kWindowBytes;
    const bool write = sending_.empty() && !results_.empty();
    const bool finish = reads_ == Reads::kEnded && calls_ == 0;
    if (read) reads_ = Reads::kRunning;
    for (int64_t bytes = 0; write && !results_.empty(); results_.pop_front()) {
      bytes += results_.front().bytes + kResultOverheadBytes;
      if (!sending_.empty() && bytes > kMessageBytes) break;
      sending_.push_back(std::move(results_.front()));
    }
    lock.Release();

    // The stream cannot finish before a read or a write that was decided on has been started.
    if (read) StartRead(&incoming_);
    if (write) {
      v1::MultiplyStreamResponse message;
      message.mutable_results()->Reserve(static_cast<int>(sending_.size()));
      for (Result& result : sending_) message.mutable_results()->Add(std::move(result.message));
      outgoing_ = wire::Serialize(message);
      StartWrite(&outgoing_);
    }
    if (finish) Finish(Conclude(context_, status_));
  }

  Backend& backend_;
  grpc::CallbackServerContext& context_;
  const ClientId client_;
  const absl::Time deadline_;
  std::atomic<bool> cancelled_ = false;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;

  absl::Mutex mutex_;
  enum class Reads : uint8_t { kRunning, kPaused, kEnded } reads_ = Reads::kRunning;
  absl::Status status_;
  int64_t calls_ = 0;  // Read, and not yet written.
  int64_t bytes_ = 0;  // Their operands while they run, and then their results.
  std::deque<Result> results_;
  std::vector<Result> sending_;  // While it has any, its elements belong to the write.
};

}  // namespace

grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* StartMultiplyStream(Backend& backend,
                                                                                 grpc::CallbackServerContext& context) {
  return new Stream(backend, context);
}

}  // namespace gemmserve
