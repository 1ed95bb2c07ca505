// One client, and three real servers over one store.
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <future>
#include <semaphore>
#include <thread>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "tests/e2e/served.h"

namespace gemmserve::testing {
namespace {

using enum DType;
using ::testing::Each;

constexpr int kReplicas = 3;

Array Filled(const Shape& shape, double value) {
  return ArrayOf(kF32, shape, std::vector<double>(CheckedProduct(shape).value(), value));
}

class ReplicasTest : public ::testing::Test {
 protected:
  ReplicasTest() {
    for (int i = 0; i < kReplicas; ++i) Start(i);
    client_ = Client::Connect("unix:" + absl::StrJoin(sockets_, ","), {.connections = 4, .block_bytes = 1024}).value();
    EXPECT_THAT(client_->Put("w", Filled({16, 16}, 1)), IsOk());
  }

  // A Unix socket stays free for the server that comes next, which a port does not.
  void Start(int i) {
    sockets_[i] = directory_ / std::to_string(i);
    Process& server = servers_[i].emplace(std::vector<std::string>{
        "server/gemmserve", "--listen=unix:" + sockets_[i], "--metrics-listen=127.0.0.1:0", "--device=cpu",
        "--staging-mib=64", "--shared-memory", "--store=" + directory_ / "store"});
    ASSERT_TRUE(server.AwaitLine("serving on ")) << server.output();
    const std::string url = server.AwaitLine("metrics on http://").value_or("");
    metrics_[i] = url.substr(0, url.find('/'));
  }

  double Served(int i, const std::string& method) const {
    return MetricIn(HttpGet(metrics_[i], "/metrics"), R"(requests_total{code="OK",method=")" + method + "\"}");
  }

  void ExpectEven(const std::string& method, double total) const {
    for (int i = 0; i < kReplicas; ++i) {
      std::cout << method << " on replica " << i << ": " << Served(i, method) << "\n";
      EXPECT_NEAR(Served(i, method), total / kReplicas, 0.1 * total / kReplicas);
    }
  }

  Array Shared(const Array& array) const {
    Array shared = client_->AllocateShared(array.type, array.shape).value();
    std::memcpy(shared.data.get(), array.data.get(), array.bytes());
    return shared;
  }

  absl::StatusOr<Array> Streamed(const Array& a, const Operand& b) const {
    const auto promise = std::make_shared<std::promise<absl::StatusOr<Array>>>();
    client_->MultiplyAsync(Array::Borrow(a.type, a.shape, a.data.get()), b, {},
                           [promise](absl::StatusOr<Array> d) { promise->set_value(std::move(d)); });
    return promise->get_future().get();
  }

  // Calls of every kind run throughout, and each must succeed both before and after each server is `stopped`.
  void ExpectNoFailureAcross(const std::function<void(int)>& stop) {
    const Array row = Filled({1, 16}, 1), tall = Filled({200, 16}, 1), b = Filled({16, 16}, 1);
    const Array shared_row = Shared(row), shared_tall = Shared(tall);
    const std::vector<std::function<absl::StatusOr<Array>()>> calls = {
        [&] { return client_->Multiply(row, "w"); },
        [&] { return client_->Multiply(tall, "w"); },
        [&] { return client_->Multiply(tall, b); },  // Held.
        [&] { return client_->Multiply(shared_tall, "w"); },
        [&] { return Streamed(row, "w"); },
        [&] { return Streamed(shared_row, "w"); },
        [&] {
          const absl::Status put = client_->Put("other", b).status();
          return put.ok() ? client_->Multiply(row, "other") : put;
        }};
    std::vector<std::atomic<int>> made(calls.size());
    std::vector<std::jthread> threads;
    threads.reserve(calls.size());
    for (size_t kind = 0; kind < calls.size(); ++kind) {
      threads.emplace_back([&, kind](const std::stop_token& token) {
        for (; !token.stop_requested(); ++made[kind]) {
          const absl::StatusOr<Array> d = calls[kind]();
          EXPECT_THAT(d, IsOk()) << "kind " << kind;
          EXPECT_THAT(d.ok() ? ValuesOf(*d) : std::vector<double>(), Each(16)) << "kind " << kind;
        }
      });
    }
    auto await_calls = [&] {
      for (std::atomic<int>& count : made) {
        for (const int enough = count + 3; count < enough;) absl::SleepFor(absl::Milliseconds(1));
      }
    };
    for (int i = 0; i < kReplicas; ++i) {
      await_calls();
      stop(i);
      await_calls();
      Start(i);
      // The client finds the new one.
      while (Served(i, "Multiply") == 0 && !HasFailure()) await_calls();
    }
  }

  TemporaryDirectory directory_;
  std::array<std::optional<Process>, kReplicas> servers_;
  std::array<std::string, kReplicas> sockets_;
  std::array<std::string, kReplicas> metrics_;
  std::unique_ptr<Client> client_;
};

TEST_F(ReplicasTest, CallsAndTheirBlocksAreSpreadEvenly) {
  const Array row = Filled({1, 16}, 1);
  for (int i = 0; i < 1500; ++i) ASSERT_THAT(client_->Multiply(row, "w"), IsOk());
  ExpectEven("Multiply", 1500);
  ASSERT_THAT(client_->Multiply(Filled({8 * 1500, 16}, 1), "w"), IsOk());
  ExpectEven("Multiply", 3000);
}

TEST_F(ReplicasTest, StreamsAreSpreadEvenly) {
  constexpr int kCount = 150000;
  const Array row = Filled({1, 16}, 1);
  std::counting_semaphore<> room(256);
  for (int i = 0; i < kCount; ++i) {
    room.acquire();
    client_->MultiplyAsync(row, "w", {}, [&](const absl::StatusOr<Array>& d) {
      EXPECT_TRUE(d.ok()) << d.status();
      room.release();
    });
  }
  client_.reset();
  ExpectEven("MultiplyStream", kCount);
}

TEST_F(ReplicasTest, WhatIsPutThroughOneIsUsedAtOnceByAll) {
  const Array row = Filled({1, 16}, 1), tall = Filled({200, 16}, 1);
  for (int version = 1; version <= 12; ++version) {
    ASSERT_THAT(client_->Put("w", Filled({16, 16}, version)), IsOk());
    // Each kind of call takes its turn at being the first.
    for (int call = version; call < version + 9; ++call) {
      const absl::StatusOr<Array> d =
          call % 3 == 0 ? Streamed(row, "w") : client_->Multiply(call % 3 == 1 ? row : tall, "w");
      ASSERT_THAT(d, IsOk());
      EXPECT_THAT(ValuesOf(*d), Each(16 * version));
    }
    const auto newcomer = Client::Connect("unix:" + sockets_[version % kReplicas]).value();
    ASSERT_THAT(newcomer->Put("w", Filled({16, 16}, -version)), IsOk());
    const auto other = Client::Connect("unix:" + absl::StrJoin(sockets_, ","), {.block_bytes = 1024}).value();
    EXPECT_THAT(ValuesOf(other->Multiply(tall, "w").value()), Each(-16 * version));
  }
}

TEST_F(ReplicasTest, AHeldBIsSentOnceAndSharedMemoryIsUsedInPlace) {
  const Array tall = Filled({400, 16}, 1), shared = Shared(tall);
  int attempts = 0;
  const MultiplyOptions options{.allocate = [&](DType type, const Shape& shape) {
    ++attempts;
    return Array::Allocate(type, shape);
  }};
  for (int i = 0; i < 10; ++i) {
    EXPECT_THAT(ValuesOf(client_->Multiply(tall, Filled({16, 16}, i), options).value()), Each(16 * i));
    EXPECT_THAT(ValuesOf(client_->Multiply(shared, Filled({16, 16}, i), options).value()), Each(16 * i));
  }
  EXPECT_EQ(attempts, 20);
}

TEST_F(ReplicasTest, ACallGoesOnWhereItWasWhenItsHeldBIsLost) {
  std::vector<int64_t> steps;
  auto kill_all_midway = [&](int64_t done, int64_t /*total*/) {
    steps.push_back(done);
    if (steps.size() != 20) return;
    for (int i = 0; i < kReplicas; ++i) servers_[i].value().Signal(SIGKILL);
  };
  auto d = std::async(std::launch::async, [&] {
    return client_->Multiply(Filled({800, 16}, 1), Filled({16, 16}, 2), {.progress = kill_all_midway});
  });
  for (int i = 0; i < kReplicas; ++i) {
    servers_[i].value().Wait();
    Start(i);
  }
  EXPECT_THAT(ValuesOf(d.get().value()), Each(32));
  EXPECT_EQ(steps.size(), 100);
}

TEST_F(ReplicasTest, ARollingRestartFailsNoCall) {
  ExpectNoFailureAcross([&](int i) {
    servers_[i].value().Signal(SIGTERM);
    EXPECT_EQ(servers_[i].value().Wait(), 0);
  });
}

TEST_F(ReplicasTest, AKillFailsNoCall) {
  ExpectNoFailureAcross([&](int i) {
    servers_[i].value().Signal(SIGKILL);
    EXPECT_EQ(servers_[i].value().Wait(), 128 + SIGKILL);
  });
}

}  // namespace
}  // namespace gemmserve::testing
