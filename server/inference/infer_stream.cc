#include "server/inference/infer_stream.h"

#include <map>
#include <memory>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "server/rpc/multiplication.h"
#include "server/rpc/request_stream.h"

namespace gemmserve {
namespace {

class Stream final : public RequestStream<grpc::ByteBuffer> {
 public:
  Stream(InferenceBackend& shared, grpc::CallbackServerContext& context)
      : RequestStream(shared.backend, context, /*message_bytes=*/0), shared_(shared) {}

 private:
  struct Finished {
    int64_t request_bytes;
    Result result;
  };

  // The results that wait for earlier ones. It outlives the stream, which the last answer may end.
  struct Turns {
    absl::Mutex mutex;
    std::map<int64_t, Finished> waiting ABSL_GUARDED_BY(mutex);
    int64_t next ABSL_GUARDED_BY(mutex) = 0;
  };

  class Call final : public Multiplication {
   public:
    Call(Stream& stream, int64_t request_bytes)
        : Multiplication(stream.backend(), Method::kModelStreamInfer),
          stream_(stream),
          turn_(stream.received_++),
          request_bytes_(request_bytes),
          pass_(stream.backend().gate.Enter()) {
      client = stream.client();
      arrival = absl::Now();
      deadline = stream.deadline();
    }

    void Run(grpc::ByteBuffer& bytes) {
      v1::MultiplyRequest request;
      // Even a stopping server reads the request, for its id.
      absl::Status status = translation_.Decode(stream_.shared_, stream_.context(), bytes, request, *this);
      if (!pass_) status = StoppingError();
      if (!status.ok()) return Finish(std::move(status));
      Start({{{this, &request}}});
    }

    bool IsCancelled() const override { return stream_.cancelled(); }
    void Ran(const BatchReport& batch) override { translation_.Ran(batch); }

   private:
    void Reply(const absl::Status& status, v1::MultiplyResponse response) override {
      Finished finished{request_bytes_, {.message = translation_.EncodeForStream(status, response)}};
      finished.result.bytes = static_cast<int64_t>(finished.result.message.Length());
      finished.result.pass = std::move(pass_);
      response.Clear();  // Its staging memory must not outlive the call.
      Stream& stream = stream_;
      const int64_t turn = turn_;
      delete this;
      stream.AnswerInTurn(turn, std::move(finished));
    }

    Stream& stream_;
    const int64_t turn_;
    const int64_t request_bytes_;
    Gate::Pass pass_;
    Translation translation_;
  };

  absl::Status Receive(grpc::ByteBuffer& bytes) override {
    const auto size = static_cast<int64_t>(bytes.Length());
    Open(1, size);
    (new Call(*this, size))->Run(bytes);
    return absl::OkStatus();
  }

  grpc::ByteBuffer Pack(std::span<Result> results) override {
    grpc::ByteBuffer message;
    message.Swap(&results[0].message);
    return message;
  }

  // `next` moves on only once its result has been passed on, so one thread at a time finds a result to pass on.
  void AnswerInTurn(int64_t turn, Finished finished) {
    const std::shared_ptr<Turns> turns = turns_;
    const absl::MutexLock lock(turns->mutex);
    turns->waiting.emplace(turn, std::move(finished));
    while (auto due = turns->waiting.extract(turns->next)) {
      turns->mutex.unlock();
      Answer(due.mapped().request_bytes, std::move(due.mapped().result));
      due = {};
      turns->mutex.lock();
      ++turns->next;
    }
  }

  InferenceBackend& shared_;
  int64_t received_ = 0;
  const std::shared_ptr<Turns> turns_ = std::make_shared<Turns>();
};

}  // namespace

grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* StartInferStream(InferenceBackend& shared,
                                                                              grpc::CallbackServerContext& context) {
  return new Stream(shared, context);
}

}  // namespace gemmserve
