#include "server/rpc/unary_call.h"

#include <utility>

#include "absl/time/clock.h"
#include "server/rpc/call_context.h"

namespace gemmserve {
namespace {

// Calls of each method that wait for a request on each queue, so that a burst need not queue inside gRPC.
constexpr int kWaitingCalls = 64;

}  // namespace

UnaryCall::UnaryCall(UnaryWorker& worker, Method method)
    : Multiplication(worker.backend_, method), worker_(worker), stall_(worker.backend_, context_) {
  ++worker.calls_;
  context_.AsyncNotifyWhenDone(&done_);
}

UnaryCall::~UnaryCall() { --worker_.calls_; }

grpc::ServerCompletionQueue* UnaryCall::queue() const { return worker_.queue_.get(); }

void UnaryCall::OnOpened(bool ok) {
  if (!ok) {  // The server has shut down, and no other event will come.
    delete this;
    return;
  }
  worker_.streak_.NoteBeginning(++worker_.backend_.calls_begun, absl::Now());
  stall_.Start(worker_.backend_.max_message_bytes());
  stream_.Read(&bytes_, &arrived_);
  worker_.Add(*spawn_);
}

void UnaryCall::OnArrived(bool ok) {
  stall_.Stop();
  if (!ok) return Finish(absl::CancelledError("the call ended before a whole request had arrived"));
  arrival = absl::Now();
  client = ClientOf(context_);
  deadline = DeadlineOf(context_);
  pass_ = worker_.backend_.gate.Enter();
  v1::MultiplyRequest request;
  if (absl::Status status = pass_ ? Decode(bytes_, request) : StoppingError(); status.ok()) {
    Start({{{this, &request}}});
  } else {
    bytes_.Clear();
    Finish(std::move(status));
  }
}

void UnaryCall::Reply(const absl::Status& status, v1::MultiplyResponse response) {
  const absl::StatusOr<grpc::ByteBuffer> bytes = Encode(status, std::move(response));
  stall_.Start(bytes.ok() ? bytes->Length() : 0);
  if (bytes.ok()) {
    stream_.WriteAndFinish(*bytes, {}, grpc::Status::OK, &sent_);
  } else {
    stream_.Finish(Conclude(context_, bytes.status()), &sent_);
  }
}

void UnaryCall::OnDone(bool ok) {
  cancelled_ = context_.IsCancelled();
  OnLastEvents(ok);
}

void UnaryCall::OnLastEvents(bool /*ok*/) {
  if (--events_left_ > 0) return;
  worker_.streak_.NoteEnd(absl::Now());
  delete this;
}

UnaryWorker::UnaryWorker(Backend& backend, std::vector<UnaryCall::Spawn> methods,
                         std::unique_ptr<grpc::ServerCompletionQueue> queue)
    : backend_(backend), methods_(std::move(methods)), queue_(std::move(queue)), thread_(&UnaryWorker::Serve, this) {}

bool UnaryWorker::Next(void** event, bool* ok) {
  // A slow engine has better uses for the core.
  while (backend_.engine.info().is_quick && streak_.ExpectsMore(backend_.calls_begun, absl::Now())) {
    const grpc::CompletionQueue::NextStatus status = queue_->AsyncNext(event, ok, gpr_inf_past(GPR_CLOCK_MONOTONIC));
    if (status != grpc::CompletionQueue::TIMEOUT) return status == grpc::CompletionQueue::GOT_EVENT;
    std::this_thread::yield();
  }
  return queue_->Next(event, ok);
}

void UnaryWorker::Serve() {
  for (const UnaryCall::Spawn& spawn : methods_) {
    for (int i = 0; i < kWaitingCalls; ++i) Add(spawn);
  }
  void* event = nullptr;
  bool ok = false;
  while (Next(&event, &ok)) {
    const UnaryCall::Tag tag = *static_cast<UnaryCall::Tag*>(event);
    (tag.call->*tag.handler)(ok);
    if (calls_ == 0) queue_->Shutdown();
  }
}

}  // namespace gemmserve
