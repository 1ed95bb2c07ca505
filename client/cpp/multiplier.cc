#include "client/cpp/multiplier.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "proto/errors.h"

namespace gemmserve {
namespace {

// So that a connection sends one block while it receives another.
constexpr int64_t kBlocksPerConnection = 2;
// A call starts again when its weights are replaced under it, or when a server that held its B restarts.
constexpr int kMostAttempts = 10;
constexpr size_t kDeferredThreads = 8;

}  // namespace

struct Multiplier::Pending {
  Array a;
  Operand b;
  MultiplyOptions options;
  Client::Callback done;
  absl::Time deadline;
  std::optional<ProductCall> call;
};

Multiplier::Multiplier(Connection& connection, Catalog& catalog, const SharedMemory& shared)
    : connection_(connection), catalog_(catalog), shared_(shared) {
  for (int i = 0; i < connection.options().connections; ++i) streams_.emplace_back(connection.stub(i));
}

Multiplier::~Multiplier() {
  while (pending_ > 0) absl::SleepFor(absl::Milliseconds(1));
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  work_.SignalAll();
}

absl::StatusOr<std::shared_ptr<const StoredTensor>> Multiplier::Describe(const Operand& b, absl::Time deadline) {
  const std::string* name = std::get_if<std::string>(&b);
  if (name == nullptr) return nullptr;
  return catalog_.Find(*name, deadline);
}

absl::Status Multiplier::RunBlocks(const ProductCall& call, const Progress& progress, absl::Time deadline) {
  const int64_t blocks = call.blocks();
  absl::Mutex mutex;
  absl::Status status;
  int64_t next = 0;
  int64_t done = 0;
  auto run_block = [&](int64_t index, size_t channel) -> absl::Status {
    v1::MultiplyRequest request;
    v1::MultiplyResponse response;
    ABSL_RETURN_IF_ERROR(call.FillRequest(index, request));
    ABSL_RETURN_IF_ERROR(connection_.Retry(
        [&](Stub& stub, grpc::ClientContext& context) {
          return wire::FromGrpc(stub.Multiply(&context, request, &response));
        },
        deadline, channel));
    return call.Accept(index, response);
  };
  auto work = [&](size_t channel) {
    const absl::MutexLock lock(mutex);
    while (status.ok() && next < blocks) {
      const int64_t index = next++;
      mutex.unlock();
      const absl::Status result = run_block(index, channel);
      mutex.lock();
      status.Update(result);
      if (status.ok() && progress) progress(++done, blocks);
    }
  };
  // Each thread keeps to one connection, so that a program with one thread opens only one.
  thread_local const size_t own_channel = next_channel_++;
  {
    std::vector<std::jthread> helpers;
    for (int64_t i = 1; i < std::min(blocks, kBlocksPerConnection * connection_.options().connections); ++i) {
      helpers.emplace_back(work, own_channel + i);
    }
    work(own_channel);
  }
  return status;
}

absl::StatusOr<Array> Multiplier::Attempt(const Array& a, const Operand& b, std::shared_ptr<const StoredTensor> stored,
                                          const MultiplyOptions& options, absl::Time deadline, bool is_first) {
  ABSL_ASSIGN_OR_RETURN(ProductCall call, ProductCall::Make(a, b, std::move(stored), options, shared_,
                                                            connection_.options().block_bytes));
  if (!is_first) call.AcceptAnyVersion();
  if (call.NeedsHold()) {
    ABSL_ASSIGN_OR_RETURN(LoanName held, HoldOperand(connection_, call.HoldRequest(), deadline));
    call.UseHeld(std::move(held));
  }
  const absl::Status status = RunBlocks(call, options.progress, deadline);
  if (call.NeedsHold() && absl::IsNotFound(status)) return absl::AbortedError(status.message());
  ABSL_RETURN_IF_ERROR(status);
  return call.result();
}

absl::StatusOr<Array> Multiplier::Multiply(const Array& a, const Operand& b, const MultiplyOptions& options,
                                           absl::Time deadline) {
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<const StoredTensor> stored, Describe(b, deadline));
  for (int attempt = 1;; ++attempt) {
    absl::StatusOr<Array> result = Attempt(a, b, stored, options, deadline, attempt == 1);
    // An empty result never reached the server, so it may have the shape of weights that are gone.
    const bool suspect = result.ok() ? result->bytes() == 0
                                     : absl::IsAborted(result.status()) || absl::IsInvalidArgument(result.status()) ||
                                           absl::IsResourceExhausted(result.status());
    if (!suspect || attempt == kMostAttempts) return result;
    bool changed = false;
    if (stored) {
      const int64_t version = stored->version;
      ABSL_ASSIGN_OR_RETURN(stored, catalog_.Fetch(std::get<std::string>(b), deadline));
      changed = stored->version != version;
    }
    if (!changed && !absl::IsAborted(result.status())) return result;
  }
}

void Multiplier::TryStream(std::unique_ptr<Pending>& pending) {
  absl::StatusOr<std::shared_ptr<const StoredTensor>> stored = Describe(pending->b, pending->deadline);
  if (!stored.ok()) return;
  absl::StatusOr<ProductCall> call = ProductCall::Make(pending->a, pending->b, *std::move(stored), pending->options,
                                                       shared_, connection_.options().block_bytes);
  v1::StreamCall message;
  if (!call.ok() || call->blocks() != 1 || call->NeedsHold() ||
      !call->FillRequest(0, *message.mutable_request()).ok()) {
    return;
  }
  if (pending->deadline != absl::InfiniteFuture()) {
    message.set_timeout_microseconds(std::max<int64_t>(1, absl::ToInt64Microseconds(pending->deadline - absl::Now())));
  }
  pending->call = *std::move(call);
  // Runs of small requests go to one stream, so that they share messages.
  constexpr size_t kRunBytes = 256 << 10;
  thread_local size_t submitted = next_channel_++ * kRunBytes;
  submitted += std::clamp<size_t>(pending->a.bytes() + pending->call->result().bytes(), kRunBytes / 128, kRunBytes);
  streams_[submitted / kRunBytes % streams_.size()].Submit(
      std::move(message),
      [this, sent = std::move(pending)](const absl::Status& status, const v1::MultiplyResponse& response) mutable {
        if (!status.ok() || !sent->call->Accept(0, response).ok()) return Defer(std::move(sent));
        Array result = sent->call->result();
        Complete(std::move(sent), std::move(result));
      });
}

void Multiplier::MultiplyAsync(Array a, Operand b, MultiplyOptions options, Client::Callback done) {
  ++pending_;
  const absl::Time deadline =
      options.timeout == absl::InfiniteDuration() ? absl::InfiniteFuture() : absl::Now() + options.timeout;
  auto pending = std::make_unique<Pending>(std::move(a), std::move(b), std::move(options), std::move(done), deadline);
  TryStream(pending);
  if (pending) Defer(std::move(pending));
}

void Multiplier::Defer(std::unique_ptr<Pending> pending) {
  pending->call.reset();
  const absl::MutexLock lock(mutex_);
  deferred_.push_back(std::move(pending));
  if (threads_.size() < kDeferredThreads) threads_.emplace_back(&Multiplier::ServeDeferred, this);
  work_.Signal();
}

void Multiplier::ServeDeferred() {
  while (true) {
    absl::ReleasableMutexLock lock(mutex_);
    while (deferred_.empty()) {
      if (stopping_) return;
      work_.Wait(&mutex_);
    }
    std::unique_ptr<Pending> pending = std::move(deferred_.front());
    deferred_.pop_front();
    lock.Release();
    absl::StatusOr<Array> result = Multiply(pending->a, pending->b, pending->options, pending->deadline);
    Complete(std::move(pending), std::move(result));
  }
}

void Multiplier::Complete(std::unique_ptr<Pending> pending, absl::StatusOr<Array> result) {
  std::move(pending->done)(std::move(result));
  pending.reset();
  --pending_;
}

}  // namespace gemmserve
