// Everything that the handlers of calls share.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "server/batch/scheduler.h"
#include "server/batch/staging_pool.h"
#include "server/engine/engine.h"
#include "server/metrics/metrics.h"
#include "server/rpc/gate.h"
#include "server/rpc/registry.h"
#include "server/rpc/shared_region.h"
#include "server/store/store.h"
#include "server/store/weight_cache.h"

namespace gemmserve {

inline constexpr std::string_view kVersion = "0.1.0";

// A B that a client keeps on the device.
struct HeldOperand {
  ConstStack layout;
  DType type;  // In which products with it are taken.
  std::shared_ptr<const Weights> weights;
};

// Members are in the order in which they depend on each other.
struct Backend {
  // `device_lost` may be called many times, from any thread.
  Backend(Engine& engine, Store& store, bool shares_memory, int64_t weight_budget_bytes,
          std::function<void(const absl::Status&)> device_lost);

  // A quarter of the staging memory, so that the largest request and its result are admitted beside others.
  int64_t max_message_bytes() const;

  // Staging memory for a request, or UNAVAILABLE.
  absl::StatusOr<Lease> Admit(int64_t bytes, ClientId client);

  // Counts an answer, and notices if it says that the device is lost.
  void Account(Method method, const absl::Status& status);

  Engine& engine;
  Store& store;
  const bool shares_memory;
  const std::function<void(const absl::Status&)> device_lost;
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
