#include "server/batch/staging_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <thread>
#include <vector>

namespace gemmserve {
namespace {

constexpr int64_t kUnit = StagingPool::kUnit;

class StagingPoolTest : public ::testing::Test {
 protected:
  std::vector<std::byte> memory_ = std::vector<std::byte>(256 * kUnit);
  StagingPool pool_{memory_};
};

TEST_F(StagingPoolTest, LeasesNeverOverlapAndAllComeBack) {
  auto churn = [this](int client) {
    std::mt19937 random(client);
    std::vector<std::pair<Lease, int64_t>> held(8);
    for (int i = 0; i < 3000; ++i) {
      auto& [lease, bytes] = held[random() % held.size()];
      const auto mark = static_cast<std::byte>(client);
      ASSERT_TRUE(!lease || std::count(lease.get(), lease.get() + bytes, mark) == bytes);
      bytes = static_cast<int64_t>(random() % (10 * kUnit));
      lease = pool_.TryLease(bytes, client);
      if (lease) std::fill_n(lease.get(), bytes, mark);
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int client = 1; client <= 4; ++client) threads.emplace_back(churn, client);
  }
  EXPECT_EQ(pool_.used(), 0);
  EXPECT_EQ(pool_.TryLease(pool_.capacity() + 1, 1), nullptr);
  EXPECT_NE(pool_.TryLease(pool_.capacity(), 1), nullptr);
}

TEST_F(StagingPoolTest, GreedyClientsLeaveRoomForTheNext) {
  std::vector<Lease> leases;
  for (const ClientId client : {1, 2, 3}) {
    while (Lease lease = pool_.TryLease(kUnit, client)) leases.push_back(lease);
  }
  EXPECT_EQ(leases.size(), 128 + 64 + 32);
  EXPECT_NE(pool_.TryLease(32 * kUnit, 4), nullptr);
}

}  // namespace
}  // namespace gemmserve
