#include "client/cpp/blocks.h"

#include <algorithm>
#include <thread>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/synchronization/mutex.h"
#include "proto/errors.h"

namespace gemmserve {
namespace {

// So that a connection sends one block while it receives another.
constexpr int64_t kBlocksPerConnection = 2;

class Blocks {
 public:
  Blocks(Connection& connection, Route home, const ProductCall& call, const Progress& progress, absl::Time deadline)
      : connection_(connection), home_(home), call_(call), progress_(progress), deadline_(deadline) {}

  int64_t done() const { return done_; }

  // Sends those that are not done, until one fails.
  absl::Status SendRest() {
    status_ = absl::OkStatus();
    const int64_t threads = std::min(count_ - done_, kBlocksPerConnection * connection_.options().connections);
    std::vector<std::jthread> helpers;
    for (int64_t i = 1; i < threads; ++i)
      helpers.emplace_back(&Blocks::Work, this, Route{home_.index + i, home_.sticky});
    Work(home_);
    helpers.clear();
    return status_;
  }

 private:
  void Work(Route route) {
    const absl::MutexLock lock(mutex_);
    while (status_.ok() && (!failed_.empty() || next_ < count_)) {
      const int64_t index = failed_.empty() ? next_++ : failed_.back();
      if (!failed_.empty()) failed_.pop_back();
      mutex_.unlock();
      const absl::Status result = Send(index, route);
      mutex_.lock();
      status_.Update(result);
      if (!result.ok()) {
        failed_.push_back(index);
        return;
      }
      ++done_;
      if (progress_) progress_(done_, count_);
    }
  }

  absl::Status Send(int64_t index, Route& route) const {
    v1::MultiplyRequest request;
    v1::MultiplyResponse response;
    ABSL_RETURN_IF_ERROR(call_.FillRequest(index, request));
    auto send = [&](Stub& stub, grpc::ClientContext& context) {
      return wire::FromGrpc(stub.Multiply(&context, request, &response));
    };
    absl::Status status = connection_.Retry(send, deadline_, route);
    if (absl::IsNotFound(status) && route.sticky && route.index != home_.index) {
      route = home_;  // The other leads to a replica that does not have the loans.
      status = connection_.Retry(send, deadline_, route);
    }
    return status.ok() ? call_.Accept(index, response) : status;
  }

  Connection& connection_;
  const Route home_;
  const ProductCall& call_;
  const Progress& progress_;
  const absl::Time deadline_;
  const int64_t count_ = call_.blocks();

  absl::Mutex mutex_;  // Guards the rest while there are helpers.
  absl::Status status_;
  int64_t next_ = 0;
  int64_t done_ = 0;
  std::vector<int64_t> failed_;
};

}  // namespace

absl::Status RunBlocks(Connection& connection, Route home, ProductCall& call, const Progress& progress,
                       absl::Time deadline) {
  Blocks blocks(connection, home, call, progress, deadline);
  while (true) {
    const int64_t done = blocks.done();
    ABSL_RETURN_IF_ERROR(call.Hold(connection, home, deadline));
    absl::Status status = blocks.SendRest();
    // A long call outlives connections and servers. It goes on where it was, with its B on whichever it reaches now.
    if (!absl::IsNotFound(status) || !call.needs_hold() || blocks.done() == done) return status;
  }
}

}  // namespace gemmserve
