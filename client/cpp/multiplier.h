// Runs products, as unary calls or over streams.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <thread>
#include <variant>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "client/cpp/client.h"
#include "client/cpp/product_call.h"
#include "client/cpp/stream_channel.h"

namespace gemmserve {

// Thread-safe. See Client for what the methods do.
class Multiplier {
 public:
  using Done = std::variant<Client::Callback, Client::ResultCallback>;

  Multiplier(Connection& connection, Catalog& catalog, const SharedMemory& shared);
  ~Multiplier();

  absl::StatusOr<Result> Run(const Work& work);
  void Start(Work work, Done done);

 private:
  struct Pending;

  absl::StatusOr<Result> Run(const Work& work, absl::Time deadline);
  Route HomeOf(const ProductCall& call);
  // Takes `pending` if it is a single block that can be sent at once.
  void TryStream(std::unique_ptr<Pending>& pending);
  void OnStreamed(std::unique_ptr<Pending> pending, absl::Status status, const v1::MultiplyResponse& response);
  // Leaves `pending` to a thread that may block, and so can cut it up or retry it.
  void Defer(std::unique_ptr<Pending> pending);
  void ServeDeferred();
  void Complete(std::unique_ptr<Pending> pending, absl::StatusOr<Result> result);

  Connection& connection_;
  Catalog& catalog_;
  const SharedMemory& shared_;
  std::atomic<size_t> next_channel_ = 0;
  std::atomic<int64_t> pending_ = 0;
  std::deque<StreamChannel> streams_;
  std::deque<StreamChannel> shared_streams_;  // To the server that has the shared memory.

  absl::Mutex mutex_;
  absl::CondVar work_;
  std::deque<std::unique_ptr<Pending>> deferred_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gemmserve
