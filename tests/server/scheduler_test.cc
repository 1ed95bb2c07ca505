#include "server/batch/scheduler.h"

#include <gtest/gtest.h>

#include <atomic>
#include <deque>
#include <functional>
#include <thread>

#include "absl/synchronization/notification.h"

namespace gemmserve {
namespace {

// Checks that each lane runs one batch at a time.
class FakeEngine : public Engine {
 public:
  explicit FakeEngine(bool is_quick) : info_{.lanes = 3, .is_quick = is_quick} {}

  const EngineInfo& info() const override { return info_; }
  std::span<std::byte> staging() override { return {}; }
  int64_t MemoryInUse() const override { return 0; }
  int64_t WeightBytes(const ConstStack& /*b*/, DType /*type*/) const override { return 0; }
  absl::StatusOr<std::shared_ptr<void>> Pin(std::span<std::byte> /*memory*/) override { return nullptr; }
  absl::StatusOr<std::unique_ptr<Weights>> Load(const ConstStack& /*b*/, DType /*type*/, ByteSource /*source*/,
                                                std::span<std::byte> /*buffer*/) override {
    return nullptr;
  }
  absl::StatusOr<StageSeconds> Run(int lane, std::span<const Product> batch) override {
    EXPECT_FALSE(busy_.at(lane).exchange(true));
    for (const Product& product : batch) rows += product.rows();
    during_batch();
    busy_.at(lane) = false;
    return StageSeconds();
  }

  std::atomic<int64_t> rows = 0;
  std::function<void()> during_batch = [] { std::this_thread::yield(); };

 private:
  EngineInfo info_;
  std::array<std::atomic<bool>, 3> busy_{};
};

struct TestJob : Job {
  explicit TestJob(int64_t rows) {
    a = {{Layout::Of(DType::kF32, rows, 64)}};
    layers = {{{}, {{{Layout::Of(DType::kF32, 64, 64)}}}}};
    d = {{Layout::Of(DType::kF32, rows, 64)}};
  }
  bool IsCancelled() const override { return false; }
  void Finish(absl::Status status) override {
    EXPECT_TRUE(status.ok());
    thread = std::this_thread::get_id();
    finished.Notify();
  }
  std::thread::id thread;
  absl::Notification finished;
};

TEST(SchedulerTest, OnlyASmallJobOnAnIdleQuickEngineRunsOnTheCallersThread) {
  auto runs_here = [](bool is_quick, int64_t rows) {
    FakeEngine engine(is_quick);
    TestJob job(rows);
    Scheduler(engine, [](const BatchReport&) {}).Submit(std::array<Job*, 1>{&job});
    EXPECT_TRUE(job.finished.HasBeenNotified());
    return job.thread == std::this_thread::get_id();
  };
  EXPECT_TRUE(runs_here(true, 1));
  EXPECT_FALSE(runs_here(true, 100000));
  EXPECT_FALSE(runs_here(false, 1));
}

TEST(SchedulerTest, AFewHeavyJobsWaitForAHeavyBatchButManyOrLightOnesDoNot) {
  FakeEngine engine(true);
  absl::Notification running;
  absl::Notification released;
  engine.during_batch = [&] {
    if (running.HasBeenNotified()) return;
    running.Notify();
    released.WaitForNotification();
  };
  std::deque<TestJob> jobs;
  Scheduler scheduler(engine, [](const BatchReport&) {});
  auto submit = [&](int count, int64_t depth) {
    std::vector<Job*> some(count);
    for (Job*& job : some) {
      job = &jobs.emplace_back(1);
      job->layers[0].b = {{{Layout::Of(DType::kF32, depth, 1 << 20)}}, std::make_shared<Weights>()};
    }
    scheduler.Submit(some);
  };
  submit(2, 1024);
  running.WaitForNotification();
  for (const auto& [count, depth] : {std::pair(2, 1), {300, 1024}}) {
    submit(count, depth);
    jobs.back().finished.WaitForNotification();
  }
  submit(1, 1024);
  EXPECT_FALSE(jobs.back().finished.WaitForNotificationWithTimeout(absl::Milliseconds(20)));
  released.Notify();
  for (TestJob& job : jobs) job.finished.WaitForNotification();
}

TEST(SchedulerTest, EveryRowOfEveryJobRunsOnceUnderContention) {
  constexpr int kThreads = 4;
  constexpr int kJobs = 4000;
  FakeEngine engine(true);
  std::deque<TestJob> jobs;
  int64_t rows = 0;
  for (int i = 0; i < kJobs; ++i) rows += jobs.emplace_back(i % 100 == 0 ? 50000 : i % 3).d.first.rows;
  Scheduler scheduler(engine, [](const BatchReport&) {});
  {
    std::vector<std::jthread> threads(kThreads);
    for (int first = 0; first < kThreads; ++first) {
      threads[first] = std::jthread([&, first] {
        for (int i = first; i < kJobs; i += kThreads) scheduler.Submit(std::array<Job*, 1>{&jobs[i]});
      });
    }
  }
  for (TestJob& job : jobs) job.finished.WaitForNotification();
  EXPECT_EQ(engine.rows, rows);
  EXPECT_EQ(scheduler.waiting(), 0);
}

}  // namespace
}  // namespace gemmserve
