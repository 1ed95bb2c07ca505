#include "server/rpc/backend.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/errors.h"

namespace gemmserve {
namespace {

// The start of the staging memory is the weight loaders', so that a full pool cannot hold them up.
size_t LoaderBytes(Engine& engine) {
  return std::min<size_t>(16 << 20, RoundUp(engine.staging().size() / 16, 4 * StagingPool::kUnit));
}

}  // namespace

Backend::Backend(Engine& device, Store& store, const BackendOptions& options)
    : engine(device, watchdog, options.hang_time, options.device_lost),
      store(store),
      shares_memory(options.shares_memory),
      stall_time(options.stall_time),
      device_lost(options.device_lost),
      staging_bytes(std::ssize(device.staging())),
      metrics(std::make_shared<Metrics>(engine.info(), std::string(kVersion))),
      staging(engine.staging().subspan(LoaderBytes(engine))),
      scheduler(engine, [this](const BatchReport& batch) { metrics->ObserveBatch(batch); }),
      weights(engine, engine.staging().first(LoaderBytes(engine)), options.weight_budget_bytes) {
  metrics->Watch("queue_depth", "Admitted requests with rows that no batch has taken.",
                 [this] { return scheduler.waiting(); });
  metrics->Watch("staging_used_bytes", "Staging memory, pinned on a GPU, that requests and replies hold.",
                 [this] { return staging.used(); });
  metrics->Watch("staging_capacity_bytes", "Staging memory for requests and replies.",
                 [this] { return staging.capacity(); });
  metrics->Watch("weights_resident_bytes", "Stored weights on the device.", [this] { return weights.bytes(); });
  metrics->Watch("weights_budget_bytes", "The most that they may take.", [this] { return weights.budget_bytes(); });
  const WeightCache::Counts* counts = &weights.counts();
  metrics->Watch("weight_hits_total", "Requests that found their weights on the device.",
                 [counts] { return counts->hits.load(); });
  metrics->Watch("weight_loads_total", "Stored tensors that were loaded onto the device.",
                 [counts] { return counts->loads.load(); });
  metrics->Watch("weight_evictions_total", "Stored tensors that made room for others.",
                 [counts] { return counts->evictions.load(); });
  metrics->Watch("gpu_memory_used_bytes", "GPU memory in use by all processes.",
                 [this] { return engine.MemoryInUse(); });
  metrics->Watch("gpu_memory_capacity_bytes", "GPU memory.", [this] { return engine.info().memory_bytes; });
  metrics->Watch("engine_busy_seconds_total", "Time in which the device had at least one batch.",
                 [this] { return absl::ToDoubleSeconds(scheduler.busy_time()); });
  metrics->Watch("stalled_calls_total", "Calls that were cut off since their client stopped reading or sending.",
                 [this] { return stalled_calls.load(); });
  metrics->Watch("store_used_bytes", "The files in the store's directory.",
                 [&store] { return store.space().used_bytes(); });
  metrics->Watch("store_limit_bytes", "What they can grow to.", [&store] { return store.space().limit_bytes(); });
}

void Backend::Patrol(absl::Duration interval) {
  watchdog.Advance(interval);
  scheduler.Sweep(engine.status());
  weights.Sweep();
}

int64_t Backend::max_message_bytes() const {
  // Protobuf stops at 2 GiB.
  return std::min<int64_t>(staging_bytes / 4, 1 << 30);
}

absl::StatusOr<Lease> Backend::Admit(int64_t bytes, ClientId client) {
  if (Lease lease = staging.TryLease(bytes, client)) return lease;
  metrics->CountStagingRefusal();
  return wire::Unavailable("STAGING_FULL", absl::StrCat("the server is busy: it has no room for ", bytes,
                                                        " more bytes from this client; try again shortly"));
}

void Backend::Account(Method method, const absl::Status& status) {
  metrics->CountRequest(method, status.code());
  if (absl::IsInternal(status)) device_lost(status);
}

absl::Status StoppingError() { return wire::Unavailable("STOPPING", "the server is stopping"); }

}  // namespace gemmserve
