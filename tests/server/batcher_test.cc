#include "server/batch/batcher.h"

#include <deque>
#include <map>

#include "server/batch/stacking.h"
#include "tests/support/arrays.h"

namespace gemmserve::testing {
namespace {

// A row costs about 4 KiB.
struct TestJob : Job {
  bool IsCancelled() const override { return cancelled; }
  void Finish(absl::Status /*status*/) override {}
  bool cancelled = false;
};

class BatcherTest : public ::testing::Test {
 protected:
  TestJob& Make(int64_t rows, ClientId client = 1, Priority priority = Priority::kNormal) {
    TestJob& job = jobs_.emplace_back();
    job.a = {{Layout::Of(DType::kF16, rows, 1024)}};
    job.layers = {{{DType::kF16, DType::kF16}, {{{Layout::Of(DType::kF16, 1024, 1024)}}, weights_}}};
    job.d = {{Layout::Of(DType::kF16, rows, 1024)}};
    job.client = client;
    job.priority = priority;
    return job;
  }
  TestJob& Add(auto... arguments) {
    TestJob& job = Make(arguments...);
    batcher_.Add(&job);
    return job;
  }
  std::vector<Piece> Take() {
    std::vector<Piece> batch;
    batcher_.Take(now_, batch, endings_);
    return batch;
  }
  void Return(std::span<const Piece> batch, const absl::Status& status = absl::OkStatus()) {
    for (const Piece& piece : batch) Batcher::Return(piece, status, endings_);
  }

  const absl::Time now_ = absl::FromUnixSeconds(100);
  std::shared_ptr<const Weights> weights_ = std::make_shared<Weights>();
  std::deque<TestJob> jobs_;
  std::vector<Ending> endings_;
  Batcher batcher_{{.batch_cost = 512 << 10, .small_job_cost = 64 << 10, .batch_pieces = 50}};
};

TEST_F(BatcherTest, ALoneJobWaitsForNothing) {
  const TestJob& job = Add(1);
  const std::vector<Piece> batch = Take();
  ASSERT_EQ(batch.size(), 1);
  EXPECT_EQ(batcher_.waiting(), 0);
  EXPECT_TRUE(endings_.empty());
  Return(batch);
  ASSERT_EQ(endings_.size(), 1);
  EXPECT_EQ(endings_[0].job, &job);
  EXPECT_THAT(endings_[0].status, IsOk());
}

TEST_F(BatcherTest, WhatWaitsIsTakenTogetherUpToTheLimits) {
  for (int i = 0; i < 70; ++i) Add(1, i % 3);
  EXPECT_EQ(Take().size(), 50);
  EXPECT_EQ(Take().size(), 20);
  for (int i = 0; i < 20; ++i) Add(10);
  EXPECT_EQ(Take().size(), 12);
}

TEST_F(BatcherTest, ALargeJobIsCutAndEndsWithItsLastReturnedPiece) {
  TestJob& job = Make(300);
  job.d.count = 2;
  batcher_.Add(&job);
  std::vector<std::vector<Piece>> batches;
  int64_t rows = 0;
  while (batcher_.waiting() > 0) {
    for (const Piece& piece : batches.emplace_back(Take())) {
      EXPECT_EQ(piece.index * 300 + piece.first_row, rows);
      rows += piece.rows;
    }
  }
  EXPECT_EQ(rows, 600);
  EXPECT_GE(batches.size(), 5);
  for (; !batches.empty(); batches.pop_back()) {
    EXPECT_TRUE(endings_.empty());
    Return(batches.back());
  }
  EXPECT_EQ(endings_.size(), 1);
}

TEST_F(BatcherTest, SmallJobsPassLargeOnesAndRideAlone) {
  Add(100000);
  Take();
  const TestJob& small = Add(1);
  const std::vector<Piece> batch = Take();
  ASSERT_EQ(batch.size(), 1);
  EXPECT_EQ(batch[0].job, &small);
}

TEST_F(BatcherTest, SmallAndLargeJobsThatTakeTurnsStillFillTheirBatches) {
  for (int i = 0; i < 100; ++i) {
    Add(10, 1);
    Add(20, 2);
  }
  std::map<ClientId, int64_t> rows;
  for (int i = 0; i < 10; ++i) {
    const std::vector<Piece> batch = Take();
    EXPECT_GE(batch.size(), 6);
    for (const Piece& piece : batch) {
      EXPECT_EQ(piece.rows, batch[0].rows);
      rows[piece.job->client] += piece.rows;
    }
  }
  EXPECT_NEAR(rows[1], rows[2], 128);
}

TEST_F(BatcherTest, JobsOfLowPriorityGainNoShareByRidingWithUrgentOnes) {
  Add(1000000, 1);
  for (int i = 0; i < 10000; ++i) Add(10, 2, Priority::kLow);
  std::map<Priority, int64_t> rows;
  for (int i = 0; i < 400; ++i) {
    Add(1, 3, Priority::kHigh);
    for (int take = 0; take < 2; ++take) {
      for (const Piece& piece : Take()) rows[piece.job->priority] += piece.rows;
    }
  }
  EXPECT_EQ(rows[Priority::kHigh], 400);
  // The fixed work of a piece adds 2% to the cost of ten rows.
  EXPECT_NEAR(1.0 * rows[Priority::kNormal] / rows[Priority::kLow], 8.16, 0.1);
}

TEST_F(BatcherTest, AStreamOfSmallJobsDoesNotStarveALargeOne) {
  const TestJob& large = Add(1000, 1);
  for (int i = 0; i < 2000 && (endings_.empty() || endings_.back().job != &large); ++i) {
    Add(1, 100 + i);
    Return(Take());
  }
  EXPECT_EQ(endings_.back().job, &large);
}

TEST_F(BatcherTest, AClientsBacklogDoesNotDelayAnother) {
  for (int i = 0; i < 1000; ++i) Add(1, 1);
  Take();
  const TestJob& other = Add(1, 2);
  EXPECT_THAT(Take(), ::testing::Contains(::testing::Field(&Piece::job, &other)));
}

TEST_F(BatcherTest, PrioritiesShareEightToOne) {
  for (const Priority priority : {Priority::kLow, Priority::kNormal, Priority::kHigh}) Add(1000000, 1, priority);
  std::map<Priority, int> pieces;
  for (int i = 0; i < 730; ++i) ++pieces[Take().at(0).job->priority];
  EXPECT_NEAR(pieces[Priority::kLow], 10, 1);
  EXPECT_NEAR(pieces[Priority::kNormal], 80, 1);
}

TEST_F(BatcherTest, CancelledExpiredAndEmptyJobsLaunchNothing) {
  Add(1).cancelled = true;
  Add(1).deadline = now_;
  Add(0);
  EXPECT_TRUE(Take().empty());
  std::vector<absl::StatusCode> codes;
  for (const Ending& ending : endings_) codes.push_back(ending.status.code());
  EXPECT_THAT(codes, ::testing::ElementsAre(absl::StatusCode::kCancelled, absl::StatusCode::kDeadlineExceeded,
                                            absl::StatusCode::kOk));
}

TEST_F(BatcherTest, ASweepEndsJobsAnywhereInAQueue) {
  const TestJob& first = Add(1);
  Add(1).cancelled = true;
  Add(1).deadline = now_;
  const TestJob& last = Add(1);
  Add(1, 2).cancelled = true;
  batcher_.Sweep(now_, absl::OkStatus(), endings_);
  EXPECT_EQ(endings_.size(), 3);
  EXPECT_EQ(batcher_.waiting(), 2);
  EXPECT_THAT(Take(),
              ::testing::ElementsAre(::testing::Field(&Piece::job, &first), ::testing::Field(&Piece::job, &last)));
}

TEST_F(BatcherTest, AFailingSweepEndsAJobOnlyWhenNoPieceIsOut) {
  Add(1000);
  const std::vector<Piece> batch = Take();
  batcher_.Sweep(now_, absl::InternalError("hung"), endings_);
  EXPECT_TRUE(endings_.empty() && Take().empty());
  Return(batch);
  ASSERT_EQ(endings_.size(), 1);
  EXPECT_THAT(endings_[0].status, Fails(absl::StatusCode::kInternal, "hung"));
}

TEST_F(BatcherTest, AJobThatIsNearlyOutOfTimeGivesWayOnlyToFreshOnes) {
  auto add = [&](int waited_ms, ClientId client) -> TestJob& {
    TestJob& job = Add(1, client);
    job.arrival = now_ - absl::Milliseconds(waited_ms);
    job.deadline = job.arrival + absl::Milliseconds(100);
    return job;
  };
  // A burst can still finish, even if another client has just sent something.
  for (int i = 0; i < 20; ++i) add(90, 1);
  add(1, 2);
  EXPECT_EQ(Take().size(), 21);

  const TestJob& stale = add(90, 1);
  for (const int waited_ms : {70, 40, 10}) add(waited_ms, waited_ms);
  // The fresh job must still be waiting when the stale one's turn comes.
  add(1, 1);
  EXPECT_EQ(Take().size(), 4);
  ASSERT_EQ(endings_.size(), 1);
  EXPECT_EQ(endings_[0].job, &stale);
  EXPECT_THAT(endings_[0].status, Fails(absl::StatusCode::kUnavailable, "busy"));
}

TEST_F(BatcherTest, AFailedJobStopsButEndsOnlyWhenNoPieceIsOut) {
  Add(100000);
  const std::vector<Piece> first = Take();
  const std::vector<Piece> second = Take();
  Return(first, absl::InternalError("lost"));
  EXPECT_TRUE(Take().empty());
  EXPECT_TRUE(endings_.empty());
  Return(second);
  EXPECT_THAT(endings_.at(0).status, Fails(absl::StatusCode::kInternal, "lost"));
}

TEST_F(BatcherTest, OnlyRowsThatShareALayerAreStacked) {
  Add(2);
  Add(1).layers[0].alpha = 2;
  Add(1).layers[0].b.weights = std::make_shared<Weights>();
  Add(1).layers[0].b.first = 1;
  Add(1).layers[0].result = DType::kF32;
  Add(1).layers[0].activation = Activation::kRelu;
  Add(1).layers[0].normalize = true;
  Add(1).layers[0].bias = {{}, weights_};
  Add(1).layers.resize(2, jobs_[0].layers[0]);
  Add(4).a = {{Layout::Of(DType::kF16, 4, 1024, Order::kColumnMajor)}};
  Add(3);
  std::vector<int64_t> rows;
  for (const Product& product : StackPieces(Take())) rows.push_back(product.rows());
  EXPECT_THAT(rows, ::testing::ElementsAre(5, 1, 1, 1, 1, 1, 1, 1, 1, 4));
}

TEST_F(BatcherTest, RowsWithDifferentKAreStacked) {
  for (const int k : {1, 100, 1000, 7}) {
    TestJob& job = Add(1);
    job.has_top_k = true;
    job.d.first.cols = k;
  }
  Add(1);
  const std::vector<Product> products = StackPieces(Take());
  ASSERT_EQ(products.size(), 3);
  EXPECT_EQ(products[0].rows(), 3);
  EXPECT_EQ(products[0].cols(), 100);
}

TEST_F(BatcherTest, QueriesOfAVeryLargeCorpusShareAPassAndKeepOutOfSmallBatches) {
  batcher_ = Batcher({});
  for (int i = 0; i < 256; ++i) {
    TestJob& job = Make(1);
    job.layers[0].b.stack.first.cols = 2000000;
    job.has_top_k = true;
    job.d.first.cols = 10;
    batcher_.Add(&job);
    EXPECT_FALSE(batcher_.IsSmall(job));
  }
  EXPECT_GE(Take().size(), 250);
}

}  // namespace
}  // namespace gemmserve::testing
