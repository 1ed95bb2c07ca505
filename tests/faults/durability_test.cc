// The real server, killed or out of disk during uploads, and under the soak.
#include <algorithm>
#include <atomic>
#include <csignal>
#include <random>
#include <thread>

#include "absl/time/clock.h"
#include "tests/e2e/programs.h"

namespace gemmserve::testing {
namespace {

Array Filled(int value, int64_t length) {
  Array array = Array::Allocate(DType::kF32, {length}).value();
  std::fill_n(reinterpret_cast<float*>(array.data.get()), length, static_cast<float>(value));
  return array;
}

int64_t Entries(const std::string& directory) {
  return std::ranges::distance(std::filesystem::directory_iterator(directory));
}

TEST_F(Programs, TwoHundredKillsDuringUploadsLoseNothingThatWasAcknowledged) {
  constexpr int64_t kLength = 600000;  // Several messages.
  const std::string store = directory_ / "data/gemmserve";
  // The killed server's socket stays behind, and must not be taken for a live one's.
  const std::string address = "unix:" + directory_ / "s";
  std::mt19937 random(1);
  int sent = 0;
  int acknowledged = 0;
  int interrupted = 0;
  for (int kills = 0; kills <= 200; ++kills) {
    Process server({"server/gemmserve", "--listen", address, "--metrics-listen", "127.0.0.1:0", "--device", "cpu",
                    "--store", store});
    ASSERT_TRUE(server.AwaitLine("serving on ")) << server.output();
    const std::unique_ptr<Client> client =
        Client::Connect(address, {.connections = 1, .retry_time = absl::ZeroDuration()}).value();
    if (kills > 0) {
      ASSERT_EQ(Entries(store), 1);
      const Array found = client->Get("w").value();
      // The upload that the kill caught may have got through.
      ASSERT_TRUE(BytesOf(found) == BytesOf(Filled(acknowledged, kLength)) ||
                  BytesOf(found) == BytesOf(Filled(sent, kLength)))
          << "after kill " << kills;
    }
    const absl::Time start = absl::Now();
    ASSERT_THAT(client->Put("w", Filled(++sent, kLength)), IsOk());
    acknowledged = sent;
    if (kills == 200) break;
    const absl::Duration one_upload = absl::Now() - start;
    std::jthread uploader([&] {
      while (client->Put("w", Filled(++sent, kLength)).ok()) acknowledged = sent;
    });
    absl::SleepFor(one_upload * std::uniform_real_distribution(0.0, 2.0)(random));
    server.Signal(SIGKILL);
    ASSERT_EQ(server.Wait(), 128 + SIGKILL);
    uploader.join();
    interrupted += static_cast<int>(Entries(store) > 1);
  }
  EXPECT_GT(interrupted, 0);
  std::cout << sent << " uploads; " << interrupted << " kills left a partial file\n";
}

TEST_F(Programs, AnUploadThatCannotBeWrittenLeavesTheOldVersionAndNothingElse) {
  const std::string store = directory_ / "store";
  // The shell's limit on the size of files fails writes as a full disk does.
  Process server({"sh", "-c", "ulimit -f 2000 && exec \"$@\"", "sh", "server/gemmserve", "--listen", "127.0.0.1:0",
                  "--metrics-listen", "127.0.0.1:0", "--device", "cpu", "--store", store});
  const std::unique_ptr<Client> client = Client::Connect(server.AwaitLine("serving on ").value()).value();
  ASSERT_THAT(client->Put("w", Filled(1, 1000)), IsOk());
  EXPECT_THAT(client->Put("w", Filled(2, 1 << 20)).status().message(), ::testing::HasSubstr("cannot write"));
  EXPECT_EQ(BytesOf(client->Get("w").value()), BytesOf(Filled(1, 1000)));
  EXPECT_EQ(Entries(store), 1);
}

TEST_F(Programs, TheStoresLimitIsAFlag) {
  StartServer("cpu", {"GEMMSERVE_STORE_MIB=1"});
  EXPECT_THAT(Ctl({"put", "w", Save("w.npy", Filled(1, 1 << 20))}), Exits(1, "the store's limit is 1048576"));
  EXPECT_EQ(MetricIn(HttpGet(metrics_address_, "/metrics"), "store_used_bytes"), 0);
}

TEST_F(Programs, AShortSoakIsAnsweredRightlyAndLeavesEveryGaugeAtZero) {
  EXPECT_THAT(Run({"tests/soak/soak", "--device", "cpu", "--seconds", "6", "--only-correctness"}),
              Exits(0, " 0 wrong"));
}

}  // namespace
}  // namespace gemmserve::testing
