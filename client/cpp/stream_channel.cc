#include "client/cpp/stream_channel.h"

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "proto/errors.h"

namespace gemmserve {
namespace {

constexpr size_t kMessageBytes = 1 << 20;
// A call has had its turn after either of these.
constexpr int64_t kTurnRequests = 512;
constexpr size_t kTurnBytes = 32 << 20;

}  // namespace

// One call. Its state is guarded by the channel's mutex. A hold keeps it alive until reading has ended and no write is
// under way; then it deletes itself.
class StreamChannel::Reactor final
    : public grpc::ClientBidiReactor<v1::MultiplyStreamRequest, v1::MultiplyStreamResponse> {
 public:
  explicit Reactor(StreamChannel& channel) : channel_(channel) {}

  // The first submission starts the call.
  void Add(v1::StreamCall call, Done done, size_t bytes, absl::ReleasableMutexLock& lock) {
    const int64_t id = next_id_++;
    call.set_id(id);
    unanswered_.emplace(id, std::move(done));
    unsent_.emplace_back(std::move(call), bytes);
    bytes_ += bytes;
    // Not while the call before is still open, or calls would pile up and escape the server's limit on each.
    if ((next_id_ >= kTurnRequests || bytes_ >= kTurnBytes) && channel_.reactors_ == 1) {
      closing_ = true;
      Retire();
    }
    if (std::exchange(writing_, true)) return;
    const grpc::WriteOptions options = TakeUnsent();
    lock.Release();
    if (id == 0) {
      channel_.connection_.Authorize(context_);
      channel_.connection_.stub(channel_.route_).async()->MultiplyStream(&context_, this);
      AddHold();
      StartRead(&incoming_);
    }
    StartWrite(&outgoing_, options);
    if (id == 0) StartCall();
  }

  void Cancel() { context_.TryCancel(); }

 private:
  grpc::WriteOptions TakeUnsent() {
    for (size_t bytes = 0; !unsent_.empty() && (bytes == 0 || bytes + unsent_.front().second <= kMessageBytes);
         unsent_.pop_front()) {
      bytes += unsent_.front().second;
      outgoing_.mutable_calls()->Add(std::move(unsent_.front().first));
    }
    return closing_ && unsent_.empty() ? grpc::WriteOptions().set_last_message() : grpc::WriteOptions();
  }

  void OnWriteDone(bool ok) override {
    outgoing_.Clear();
    absl::ReleasableMutexLock lock(channel_.mutex_);
    writing_ = ok && reading_ && !unsent_.empty();
    const bool write = writing_;
    const bool ended = !reading_;
    const grpc::WriteOptions options = write ? TakeUnsent() : grpc::WriteOptions();
    if (!ok) Retire();
    lock.Release();
    if (write) StartWrite(&outgoing_, options);
    if (ended) RemoveHold();
  }

  void OnReadDone(bool ok) override {
    absl::ReleasableMutexLock lock(channel_.mutex_);
    if (!ok) {
      reading_ = false;
      Retire();
      const bool ended = !writing_;
      lock.Release();
      if (ended) RemoveHold();
      return;
    }
    std::vector<Done> callbacks(incoming_.results_size());
    for (int i = 0; i < incoming_.results_size(); ++i) {
      if (auto entry = unanswered_.extract(incoming_.results(i).id())) callbacks[i] = std::move(entry.mapped());
    }
    lock.Release();
    for (int i = 0; i < incoming_.results_size(); ++i) {
      const v1::StreamResult& result = incoming_.results(i);
      if (!callbacks[i]) continue;
      std::move(callbacks[i])(result.has_response() ? absl::OkStatus() : wire::DecodeError(result.error()),
                              result.response());
    }
    StartRead(&incoming_);
  }

  void Retire() {
    if (channel_.reactor_ == this) channel_.reactor_ = nullptr;
  }

  void OnDone(const grpc::Status& status) override {
    const absl::Status failure = absl::UnavailableError("the stream ended: " + status.error_message());
    for (auto& [id, done] : unanswered_) std::move(done)(failure, v1::MultiplyResponse::default_instance());
    StreamChannel& channel = channel_;
    delete this;
    const absl::MutexLock lock(channel.mutex_);
    --channel.reactors_;
  }

  StreamChannel& channel_;
  grpc::ClientContext context_;
  v1::MultiplyStreamRequest outgoing_;
  v1::MultiplyStreamResponse incoming_;
  std::deque<std::pair<v1::StreamCall, size_t>> unsent_;
  absl::flat_hash_map<int64_t, Done> unanswered_;
  int64_t next_id_ = 0;
  size_t bytes_ = 0;
  bool closing_ = false;
  bool reading_ = true;
  bool writing_ = false;
};

StreamChannel::~StreamChannel() {
  const absl::MutexLock lock(mutex_);
  if (reactor_ != nullptr) reactor_->Cancel();
  mutex_.Await(absl::Condition(+[](int* reactors) { return *reactors == 0; }, &reactors_));
}

void StreamChannel::Submit(v1::StreamCall call, Done done) {
  const size_t bytes = std::max(call.ByteSizeLong(), kMessageBytes / wire::kMostStreamCalls);
  absl::ReleasableMutexLock lock(mutex_);
  if (reactor_ == nullptr) {
    reactor_ = new Reactor(*this);
    ++reactors_;
  }
  reactor_->Add(std::move(call), std::move(done), bytes, lock);
}

}  // namespace gemmserve
