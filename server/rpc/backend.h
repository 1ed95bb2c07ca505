// Everything that the handlers of calls share.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "proto/version.h"
#include "server/batch/scheduler.h"
#include "server/batch/staging_pool.h"
#include "server/batch/watched_engine.h"
#include "server/engine/engine.h"
#include "server/metrics/metrics.h"
#include "server/rpc/gate.h"
#include "server/rpc/registry.h"
#include "server/rpc/shared_region.h"
#include "server/store/store.h"
#include "server/store/weight_cache.h"

namespace gemmserve {

// A B that a client keeps on the device.
struct HeldOperand {
  ConstStack layout;
  DType type;  // In which products with it are taken.
  std::shared_ptr<const Weights> weights;
};

struct BackendOptions {
  bool shares_memory = false;
  int64_t weight_budget_bytes = 0;
  absl::Duration stall_time;
  absl::Duration hang_time;
  std::function<void(const absl::Status&)> device_lost;  // May be called many times, from any thread.
};

// Members are in the order in which they depend on each other.
struct Backend {
  Backend(Engine& device, Store& store, const BackendOptions& options);

  // To be called every `interval`, so that expired requests, stalled clients and a hung device are noticed.
  void Patrol(absl::Duration interval);

  // A quarter of the staging memory, so that the largest request and its result are admitted beside others.
  int64_t max_message_bytes() const;

  // Staging memory for a request, or UNAVAILABLE.
  absl::StatusOr<Lease> Admit(int64_t bytes, ClientId client);

  // Counts an answer, and notices if it says that the device is lost.
  void Account(Method method, const absl::Status& status);

  std::atomic<int64_t> calls_begun = 0;
  Watchdog watchdog;
  WatchedEngine engine;
  Store& store;
  const bool shares_memory;
  const absl::Duration stall_time;
  std::atomic<int64_t> stalled_calls = 0;
  const std::function<void(const absl::Status&)> device_lost;
  const int64_t staging_bytes;  // The pool's and the weight loaders'.
  Gate gate;
  std::shared_ptr<Metrics> metrics;
  StagingPool staging;
  Registry<SharedRegion> regions;
  Scheduler scheduler;
  WeightCache weights;
  Registry<HeldOperand> held;
};

// The answer to a call that finds the gate closed.
absl::Status StoppingError();

}  // namespace gemmserve
