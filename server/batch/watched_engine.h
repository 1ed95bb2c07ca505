// An engine that notices when its device stops answering. The call that hangs cannot be ended, since the device may
// still be using its memory.
#pragma once

#include <atomic>
#include <deque>
#include <functional>

#include "server/batch/watchdog.h"
#include "server/engine/engine.h"

namespace gemmserve {

class WatchedEngine final : public Engine {
 public:
  // `hung` is called within Watchdog::Advance if a batch takes `hang_time`, or a load that much for each GiB.
  WatchedEngine(Engine& engine, Watchdog& watchdog, absl::Duration hang_time,
                std::function<void(const absl::Status&)> hung);

  // INTERNAL once the device has hung. Every later batch and load fails with it.
  absl::Status status() const;

  const EngineInfo& info() const override { return engine_.info(); }
  std::span<std::byte> staging() override { return engine_.staging(); }
  int64_t MemoryInUse() const override { return engine_.MemoryInUse(); }
  absl::StatusOr<std::shared_ptr<void>> Pin(std::span<std::byte> memory) override { return engine_.Pin(memory); }
  int64_t WeightBytes(const ConstStack& b, DType type) const override { return engine_.WeightBytes(b, type); }
  absl::StatusOr<std::unique_ptr<Weights>> Load(const ConstStack& b, DType type, ByteSource source,
                                                std::span<std::byte> buffer) override;
  absl::StatusOr<StageSeconds> Run(int lane, std::span<const Product> batch) override;

 private:
  void OnExpired();

  Engine& engine_;
  Watchdog& watchdog_;
  const absl::Duration hang_time_;
  const std::function<void(const absl::Status&)> hung_;
  std::atomic<bool> has_hung_ = false;
  std::deque<Watchdog::Timer> lanes_;
};

}  // namespace gemmserve
