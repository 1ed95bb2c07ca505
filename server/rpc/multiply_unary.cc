#include "server/rpc/multiply_unary.h"

#include <atomic>
#include <utility>

#include "absl/time/clock.h"
#include "server/rpc/call_context.h"
#include "server/rpc/multiplication.h"

namespace gemmserve {
namespace {

// Calls that wait for a request on each queue, so that a burst need not queue inside gRPC.
constexpr int kWaitingCalls = 64;

}  // namespace

// Deletes itself. Only Reply and IsCancelled run on other threads than the worker's.
class UnaryWorker::Call final : public Multiplication {
 public:
  struct Tag {
    Call* call;
    void (Call::*handler)(bool ok);
  };

  explicit Call(UnaryWorker& worker) : Multiplication(worker.backend_, Method::kMultiply), worker_(worker) {
    ++worker.calls_;
    context_.AsyncNotifyWhenDone(&done_);
    worker.service_.RequestMultiply(&context_, &bytes_, &responder_, worker.queue_.get(), worker.queue_.get(),
                                    &arrived_);
  }
  ~Call() override { --worker_.calls_; }

  bool IsCancelled() const override { return cancelled_; }

 private:
  void OnArrived(bool ok) {
    if (!ok) {  // The server has shut down, and no other event will come.
      delete this;
      return;
    }
    arrival = absl::Now();
    client = ClientOf(context_);
    deadline = DeadlineOf(context_);
    pass_ = worker_.backend_.gate.Enter();
    v1::MultiplyRequest request;
    if (absl::Status status = pass_ ? ParseRequest(bytes_, request) : StoppingError(); status.ok()) {
      Start({{{this, &request}}});
    } else {
      Finish(std::move(status));
    }
    new Call(worker_);
  }

  void Reply(const absl::Status& status, v1::MultiplyResponse response) override {
    if (status.ok()) {
      responder_.Finish(wire::Serialize(response), grpc::Status::OK, &sent_);
    } else {
      responder_.FinishWithError(Conclude(context_, status), &sent_);
    }
  }

  void OnDone(bool ok) {
    cancelled_ = context_.IsCancelled();
    OnLastEvents(ok);
  }

  void OnLastEvents(bool /*ok*/) {
    if (--events_left_ == 0) delete this;
  }

  UnaryWorker& worker_;
  Gate::Pass pass_;
  grpc::ServerContext context_;
  grpc::ByteBuffer bytes_;
  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> responder_{&context_};
  Tag arrived_{this, &Call::OnArrived};
  Tag done_{this, &Call::OnDone};
  Tag sent_{this, &Call::OnLastEvents};
  int events_left_ = 2;
  std::atomic<bool> cancelled_ = false;
};

UnaryWorker::UnaryWorker(Backend& backend, Service& service, std::unique_ptr<grpc::ServerCompletionQueue> queue)
    : backend_(backend), service_(service), queue_(std::move(queue)), thread_(&UnaryWorker::Serve, this) {}

UnaryWorker::~UnaryWorker() = default;

void UnaryWorker::Serve() {
  for (int i = 0; i < kWaitingCalls; ++i) new Call(*this);
  void* event = nullptr;
  bool ok = false;
  while (queue_->Next(&event, &ok)) {
    const Call::Tag tag = *static_cast<Call::Tag*>(event);
    (tag.call->*tag.handler)(ok);
    if (calls_ == 0) queue_->Shutdown();
  }
}

}  // namespace gemmserve
