#include "client/cpp/multiplier.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "client/cpp/blocks.h"

namespace gemmserve {
namespace {

// A call starts again when its weights are replaced under it, or when its loans are lost.
constexpr int kMostAttempts = 10;
constexpr size_t kDeferredThreads = 8;

absl::Time DeadlineOf(const Work& work) {
  return work.options.timeout == absl::InfiniteDuration() ? absl::InfiniteFuture() : absl::Now() + work.options.timeout;
}

}  // namespace

struct Multiplier::Pending {
  Work work;
  Done done;
  absl::Time deadline;
  std::optional<ProductCall> call;
};

Multiplier::Multiplier(Connection& connection, Catalog& catalog, const SharedMemory& shared)
    : connection_(connection), catalog_(catalog), shared_(shared) {
  for (size_t i = 0; std::cmp_less(i, connection.options().connections); ++i) {
    streams_.emplace_back(connection, Route{i});
    shared_streams_.emplace_back(connection, SharedMemory::kRoute);
  }
}

Multiplier::~Multiplier() {
  while (pending_ > 0) absl::SleepFor(absl::Milliseconds(1));
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  work_.SignalAll();
}

Route Multiplier::HomeOf(const ProductCall& call) {
  // A held operand or a shared region is known only to one server.
  if (call.uses_shared_memory()) return SharedMemory::kRoute;
  if (call.needs_hold()) return {next_channel_++, /*sticky=*/true};
  // Each thread keeps to one channel, so that a program with one thread opens only one.
  thread_local const size_t own_channel = next_channel_++;
  return {own_channel};
}

absl::StatusOr<Result> Multiplier::Run(const Work& work) { return Run(work, DeadlineOf(work)); }

absl::StatusOr<Result> Multiplier::Run(const Work& work, absl::Time deadline) {
  const SharedMemory* shared = &shared_;
  for (int attempt = 1;; ++attempt) {
    ProductCall call(work, catalog_, deadline);
    absl::Status status = call.Prepare(shared, connection_.options().block_bytes);
    bool again = false;
    if (status.ok()) {
      // Not sooner, since a replica that is told no version may not have seen the newest yet.
      if (attempt > 2) call.AcceptAnyVersion();
      status = RunBlocks(connection_, HomeOf(call), call, work.options.progress, deadline);
      // The server that had the loans is gone. B can be sent again, but a region has no name to open it by any more.
      const bool lost = absl::IsNotFound(status) && (call.uses_shared_memory() || call.needs_hold());
      if (lost) shared = nullptr;
      again = lost || absl::IsAborted(status);
    }
    // An empty result never reached the server, so it may have the shape of weights that are gone.
    const bool suspect = status.ok() ? call.blocks() == 0
                                     : again || absl::IsInvalidArgument(status) || absl::IsResourceExhausted(status);
    if (suspect && attempt < kMostAttempts) {
      ABSL_ASSIGN_OR_RETURN(const bool changed, call.lookups().Refresh());
      if (changed || again) continue;
    }
    ABSL_RETURN_IF_ERROR(status);
    return call.result();
  }
}

void Multiplier::TryStream(std::unique_ptr<Pending>& pending) {
  ProductCall& call = pending->call.emplace(pending->work, catalog_, pending->deadline);
  v1::StreamCall message;
  if (!call.Prepare(&shared_, connection_.options().block_bytes).ok() || call.blocks() != 1 || call.needs_hold() ||
      !call.FillRequest(0, *message.mutable_request()).ok()) {
    return;
  }
  if (pending->deadline != absl::InfiniteFuture()) {
    message.set_timeout_microseconds(std::max<int64_t>(1, absl::ToInt64Microseconds(pending->deadline - absl::Now())));
  }
  // Runs of small requests go to one stream, so that they share messages.
  constexpr size_t kRunBytes = 256 << 10;
  thread_local size_t submitted = next_channel_++ * kRunBytes;
  submitted += std::clamp<size_t>(call.bytes(), kRunBytes / 128, kRunBytes);
  std::deque<StreamChannel>& streams = call.uses_shared_memory() ? shared_streams_ : streams_;
  streams[submitted / kRunBytes % streams.size()].Submit(
      std::move(message),
      [this, sent = std::move(pending)](const absl::Status& status, const v1::MultiplyResponse& response) mutable {
        OnStreamed(std::move(sent), status, response);
      });
}

void Multiplier::OnStreamed(std::unique_ptr<Pending> pending, absl::Status status,
                            const v1::MultiplyResponse& response) {
  const ProductCall& call = pending->call.value();
  if (status.ok()) status = call.Accept(0, response);
  // The request named its versions, so any other refusal would only be repeated.
  if (absl::IsUnavailable(status) || absl::IsAborted(status) ||
      (absl::IsNotFound(status) && call.uses_shared_memory())) {
    Defer(std::move(pending));
    return;
  }
  absl::StatusOr<Result> result = status.ok() ? absl::StatusOr<Result>(call.result()) : status;
  Complete(std::move(pending), std::move(result));
}

void Multiplier::Start(Work work, Done done) {
  ++pending_;
  const absl::Time deadline = DeadlineOf(work);
  auto pending = std::make_unique<Pending>(std::move(work), std::move(done), deadline);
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
    absl::StatusOr<Result> result = Run(pending->work, pending->deadline);
    Complete(std::move(pending), std::move(result));
  }
}

void Multiplier::Complete(std::unique_ptr<Pending> pending, absl::StatusOr<Result> result) {
  if (auto* values_only = std::get_if<Client::Callback>(&pending->done)) {
    std::move (*values_only)(result.ok() ? absl::StatusOr<Array>(std::move(result->values)) : result.status());
  } else {
    std::get<Client::ResultCallback>(std::move(pending->done))(std::move(result));
  }
  pending.reset();
  --pending_;
}

}  // namespace gemmserve
