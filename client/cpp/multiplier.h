// Runs products, as unary calls or over streams.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "client/cpp/catalog.h"
#include "client/cpp/client.h"
#include "client/cpp/product_call.h"
#include "client/cpp/stream_channel.h"

namespace gemmserve {

// Thread-safe. See Client for what the methods do.
class Multiplier {
 public:
  Multiplier(Connection& connection, Catalog& catalog, const SharedMemory& shared);
  ~Multiplier();

  absl::StatusOr<Array> Multiply(const Array& a, const Operand& b, const MultiplyOptions& options, absl::Time deadline);
  void MultiplyAsync(Array a, Operand b, MultiplyOptions options, Client::Callback done);

 private:
  struct Pending;

  absl::StatusOr<std::shared_ptr<const StoredTensor>> Describe(const Operand& b, absl::Time deadline);
  absl::StatusOr<Array> Attempt(const Array& a, const Operand& b, std::shared_ptr<const StoredTensor> stored,
                                const MultiplyOptions& options, absl::Time deadline, bool is_first);
  absl::Status RunBlocks(const ProductCall& call, const Progress& progress, absl::Time deadline);
  // Takes `pending` if it is a single block that can be sent at once.
  void TryStream(std::unique_ptr<Pending>& pending);
  // Leaves `pending` to a thread that may block, and so can cut it up or retry it.
  void Defer(std::unique_ptr<Pending> pending);
  void ServeDeferred();
  void Complete(std::unique_ptr<Pending> pending, absl::StatusOr<Array> result);

  Connection& connection_;
  Catalog& catalog_;
  const SharedMemory& shared_;
  std::atomic<size_t> next_channel_ = 0;
  std::atomic<int64_t> pending_ = 0;
  std::deque<StreamChannel> streams_;

  absl::Mutex mutex_;
  absl::CondVar work_;
  std::deque<std::unique_ptr<Pending>> deferred_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gemmserve
