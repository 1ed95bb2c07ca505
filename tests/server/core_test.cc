// The store, the weight cache, the staging pool and the scheduler together, on many threads and without gRPC, so that
// ThreadSanitizer sees all that they do.
#include <atomic>
#include <random>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "server/batch/scheduler.h"
#include "server/batch/staging_pool.h"
#include "server/batch/watched_engine.h"
#include "server/engine/cpu_engine.h"
#include "server/store/weight_cache.h"
#include "tests/support/arrays.h"
#include "tests/support/process.h"

namespace gemmserve::testing {
namespace {

constexpr int kFiles = 6;

struct WaitedJob : Job {
  bool IsCancelled() const override { return cancelled; }
  void Finish(absl::Status ending) override {
    status = std::move(ending);
    finished.Notify();
  }
  std::atomic<bool> cancelled = false;
  absl::Status status;
  absl::Notification finished;
};

class CoreTest : public ::testing::Test {
 protected:
  void Put(int file, float value) {
    const TensorEntry entry{"w", "F32", {1, 1}, 0, 4};
    Store::Upload upload = *store_->Begin(absl::StrCat(file));
    EXPECT_THAT(
        store_->Append(upload, EncodeSafetensorsHeader({&entry, 1}) + std::string(reinterpret_cast<char*>(&value), 4)),
        IsOk());
    EXPECT_THAT(store_->Commit(std::move(upload)), IsOk());
  }

  // [1] times a stored [w], which may expire or be cancelled on the way.
  void Multiply(ClientId client, std::mt19937& random) {
    const std::shared_ptr<const StoredFile> file = *store_->Get(absl::StrCat(random() % kFiles));
    const std::array<WantedWeights, 1> wanted = {
        {{file, file->header.tensors().data(), {{Layout::Of(DType::kF32, 1, 1)}}}}};
    const Lease lease = pool_.TryLease(8, client);
    auto* values = reinterpret_cast<float*>(lease.get());
    values[0] = 1;
    WaitedJob job;
    job.a = {{wanted[0].layout.first.layout(), lease.get()}};
    job.d = {{wanted[0].layout.first.layout(), lease.get() + 4}};
    job.client = client;
    job.arrival = absl::Now();
    if (random() % 4 == 0) job.deadline = job.arrival + absl::Microseconds(random() % 4000);
    auto submit = [&](const absl::StatusOr<WeightCache::Found>& found) {
      if (!found.ok()) {
        EXPECT_TRUE(absl::IsCancelled(found.status()) || absl::IsDeadlineExceeded(found.status())) << found.status();
        return job.Finish(found.status());
      }
      job.layers = {{{DType::kF32, DType::kF32}, {wanted[0].layout, found->front()}}};
      scheduler_.Submit(std::array<Job*, 1>{&job});
    };
    if (const WeightCache::Found found = cache_.Find(wanted); found.empty()) {
      cache_.Load(wanted, {[&] { return job.CheckWanted(absl::Now()); }, submit});
    } else {
      submit(found);
    }
    if (random() % 8 == 0) job.cancelled = true;
    job.finished.WaitForNotification();
    if (!job.status.ok()) return;
    float expected = 0;
    EXPECT_THAT(file->file.ReadAt(wanted[0].tensor->offset, std::as_writable_bytes(std::span(&expected, 1))), IsOk());
    EXPECT_EQ(values[1], expected);
    ++succeeded_;
  }

  TemporaryDirectory directory_;
  std::unique_ptr<Store> store_ = Store::Open(directory_.path(), 1 << 20).value();
  std::unique_ptr<Engine> device_ = MakeCpuEngine(1 << 20).value();
  Watchdog watchdog_;
  WatchedEngine engine_{*device_, watchdog_, absl::Hours(1),
                        [](const absl::Status& status) { ADD_FAILURE() << status; }};
  StagingPool pool_{engine_.staging().subspan(1 << 19)};
  Scheduler scheduler_{engine_, [](const BatchReport&) {}};
  WeightCache cache_{engine_, engine_.staging().first(1 << 19), 4 * kFiles / 2};
  std::atomic<int> succeeded_ = 0;
};

TEST_F(CoreTest, EachJobEndsOnceWithItsOwnVersionWhileFilesAreReplacedAndEvicted) {
  for (int file = 0; file < kFiles; ++file) Put(file, -1);
  {
    const std::jthread swapper([&](const std::stop_token& stop) {
      for (int i = 0; !stop.stop_requested(); ++i) Put(i % kFiles, static_cast<float>(i));
    });
    const std::jthread patrol([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); absl::SleepFor(absl::Microseconds(200))) {
        watchdog_.Advance(absl::Milliseconds(1));
        scheduler_.Sweep(engine_.status());
        cache_.Sweep();
        store_->Refresh();
        cache_.DropOutdated();
      }
    });
    std::vector<std::jthread> clients;
    for (ClientId client = 0; client < 6; ++client) {
      clients.emplace_back([this, client] {
        std::mt19937 random(client);
        for (int i = 0; i < 300; ++i) Multiply(client, random);
      });
    }
  }
  EXPECT_GT(succeeded_, 900);
  EXPECT_GT(cache_.counts().evictions, 0);
  EXPECT_EQ(pool_.used() + scheduler_.waiting(), 0);
}

}  // namespace
}  // namespace gemmserve::testing
