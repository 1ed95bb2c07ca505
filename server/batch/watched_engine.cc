#include "server/batch/watched_engine.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace gemmserve {

WatchedEngine::WatchedEngine(Engine& engine, Watchdog& watchdog, absl::Duration hang_time,
                             std::function<void(const absl::Status&)> hung)
    : engine_(engine), watchdog_(watchdog), hang_time_(hang_time), hung_(std::move(hung)) {
  for (int lane = 0; lane < engine.info().lanes; ++lane) lanes_.emplace_back(watchdog, [this] { OnExpired(); });
}

absl::Status WatchedEngine::status() const {
  if (!has_hung_) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("the device has not answered for ", absl::FormatDuration(hang_time_)));
}

void WatchedEngine::OnExpired() {
  has_hung_ = true;
  hung_(status());
}

absl::StatusOr<std::unique_ptr<Weights>> WatchedEngine::Load(const ConstStack& b, DType type, ByteSource source,
                                                             std::span<std::byte> buffer) {
  ABSL_RETURN_IF_ERROR(status());
  const absl::Duration time = hang_time_ * (1 + (WeightBytes(b, type) >> 30));
  Watchdog::Timer timer(watchdog_, [this] { OnExpired(); });
  // A slow disk or client is not the device's fault.
  auto untimed = [&](std::span<std::byte> bytes) {
    timer.Clear();
    absl::Status read = source(bytes);
    timer.Set(time);
    return read;
  };
  timer.Set(time);
  return engine_.Load(b, type, untimed, buffer);
}

absl::StatusOr<StageSeconds> WatchedEngine::Run(int lane, std::span<const Product> batch) {
  ABSL_RETURN_IF_ERROR(status());
  lanes_[lane].Set(hang_time_);
  absl::StatusOr<StageSeconds> stages = engine_.Run(lane, batch);
  lanes_[lane].Clear();
  return stages;
}

}  // namespace gemmserve
