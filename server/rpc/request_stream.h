// A bidirectional stream of requests, whose results go back in any order. A method adds only its messages.
#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <span>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/rpc/backend.h"
#include "server/rpc/call_context.h"
#include "server/rpc/stall_timer.h"

namespace gemmserve {

// Deletes itself. `Message` is one request's result.
template <typename Message>
class RequestStream : public grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer> {
 protected:
  struct Result {
    Message message;
    int64_t bytes;
    Gate::Pass pass;
  };

  // Results share a message up to `message_bytes`. gRPC starts the read only once the method has returned the stream.
  RequestStream(Backend& backend, grpc::CallbackServerContext& context, int64_t message_bytes)
      : backend_(backend),
        context_(context),
        client_(ClientOf(context)),
        deadline_(DeadlineOf(context)),
        message_bytes_(message_bytes),
        stall_(backend, context) {
    ++backend.calls_begun;
    StartRead(&incoming_);
  }

  // Consumes a message, calls Open, and starts its requests. An error ends the stream, after the results that are due.
  virtual absl::Status Receive(grpc::ByteBuffer& bytes) = 0;
  virtual grpc::ByteBuffer Pack(std::span<Result> results) = 0;

  // Each request that is opened must be answered, from any thread. The stream may be gone afterwards.
  void Open(int64_t calls, int64_t operand_bytes) {
    Update([&] {
      calls_ += calls;
      bytes_ += operand_bytes;
    });
  }
  void Answer(int64_t operand_bytes, Result result) {
    Update([&] {
      bytes_ += result.bytes - operand_bytes;
      results_.push_back(std::move(result));
    });
  }

  Backend& backend() const { return backend_; }
  const grpc::CallbackServerContext& context() const { return context_; }
  ClientId client() const { return client_; }
  absl::Time deadline() const { return deadline_; }
  bool cancelled() const { return cancelled_; }

 private:
  // Reading pauses while a stream has this many requests whose results it has not sent, or this much in them.
  static constexpr int64_t kWindowCalls = 4096;
  static constexpr int64_t kWindowBytes = 32 << 20;
  // More than a result takes besides its data.
  static constexpr int64_t kResultOverheadBytes = 2048;

  void OnReadDone(bool ok) final {
    const absl::Status received = ok ? Receive(incoming_) : absl::OkStatus();
    Update([&] {
      status_ = received;
      reads_ = ok && received.ok() ? Reads::kPaused : Reads::kEnded;
    });
  }

  // After a failed write the others fail too, which drains the results.
  void OnWriteDone(bool /*ok*/) final {
    stall_.Stop();
    outgoing_.Clear();
    Update([&] {
      calls_ -= std::ssize(sending_);
      for (const Result& result : sending_) bytes_ -= result.bytes;
      sending_.clear();
    });
  }

  void OnCancel() final { cancelled_ = true; }
  void OnDone() final { delete this; }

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
      if (!sending_.empty() && bytes > message_bytes_) break;
      sending_.push_back(std::move(results_.front()));
    }
    lock.Release();

    // The stream cannot finish before a read or a write that was decided on has been started.
    if (read) StartRead(&incoming_);
    if (write) {
      outgoing_ = Pack(sending_);
      stall_.Start(outgoing_.Length());
      StartWrite(&outgoing_);
    }
    if (finish) Finish(Conclude(context_, status_));
  }

  Backend& backend_;
  grpc::CallbackServerContext& context_;
  const ClientId client_;
  const absl::Time deadline_;
  const int64_t message_bytes_;
  StallTimer stall_;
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

}  // namespace gemmserve
