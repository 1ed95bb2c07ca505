// Each stated limit holds, within a bound on the server's memory.
#include <sys/resource.h>

#include <deque>
#include <fstream>
#include <future>

#include "absl/synchronization/blocking_counter.h"
#include "server/transport.h"
#include "tensor/safetensors.h"
#include "tests/e2e/programs.h"
#include "tests/faults/sockets.h"
#include "tests/faults/stalling_channel.h"

namespace gemmserve::testing {
namespace {

using enum absl::StatusCode;
using ::testing::AnyOf;

// AddressSanitizer keeps freed memory.
void ExpectMemoryBelow(int64_t bytes, int64_t mebibytes) {
  if (std::getenv("ASAN_OPTIONS") != nullptr) return;
  EXPECT_LT(bytes >> 20, mebibytes);
}

int64_t OwnPeakMemory() {
  const std::string status = ReadWholeFile("/proc/self/status");
  return std::stoll(status.substr(status.find("VmHWM:") + 6)) << 10;
}

absl::Status Upload(const std::string& address, const std::string& bytes) {
  v1::UploadRequest request;
  request.set_name("w");
  request.set_data(bytes);
  return RawCall(RawChannel(address), "/gemmserve.v1.GemmService/Upload", request.SerializeAsString()).status();
}

TEST_F(Served, AnOversizedMessageIsToldTheLimitAndTheWayRound) {
  Start();
  const Array b = RandomArray(DType::kF64, {1024, 1});
  EXPECT_THAT(Call(RequestOf(RandomArray(DType::kF64, {3000, 1024}), b)),
              Fails(kResourceExhausted, "the limit is 16777216; send the rows in blocks"));
  const Array huge = RandomArray(DType::kF64, {5000, 1024});
  EXPECT_THAT(Call(RequestOf(huge, b)), Fails(kResourceExhausted, "larger than max"));
  EXPECT_THAT(client_->Multiply(huge, b), IsOk());
}

TEST_F(Served, WithTheEngineStalledAndManyChannelsSendingMemoryStaysBounded) {
  constexpr int kCalls = 256;
  options_.health_listen = "127.0.0.1:0";
  Start();
  const v1::MultiplyRequest request =
      RequestOf(RandomArray(DType::kF64, {1024, 1024}), RandomArray(DType::kF64, {1024, 1}));
  engine_->SetStalled(true);
  std::ofstream("/proc/self/clear_refs") << "5";  // The peak starts again.
  const int64_t before = OwnPeakMemory();
  std::vector<std::unique_ptr<v1::GemmService::Stub>> stubs(32);
  for (auto& stub : stubs) stub = v1::GemmService::NewStub(RawChannel(server_->address()));
  std::deque<grpc::ClientContext> contexts(kCalls);
  std::vector<v1::MultiplyResponse> responses(kCalls);
  std::atomic<int> refused = 0;
  absl::BlockingCounter open(kCalls);
  for (int i = 0; i < kCalls; ++i) {
    stubs[i % stubs.size()]->async()->Multiply(&contexts[i], &request, &responses[i], [&](const grpc::Status& status) {
      EXPECT_THAT(wire::FromGrpc(status),
                  AnyOf(IsOk(), Fails(kUnavailable, ""), Fails(kResourceExhausted, "RST_STREAM")));
      refused += static_cast<int>(!status.ok());
      open.DecrementCount();
    });
  }
  // 2 GiB were sent, and staging memory has room for 7 of the requests.
  EXPECT_TRUE(Eventually([&] {
    EXPECT_TRUE(IsServing(RawChannel(server_->health_address())));
    return refused >= kCalls - 7;
  }));
  ExpectMemoryBelow(OwnPeakMemory() - before, 2 * (2 * 64 + 128));
  EXPECT_TRUE(Eventually([&] { return IsServing(RawChannel(server_->address())); }));
  engine_->SetStalled(false);
  open.Wait();
  EXPECT_THAT(client_->Multiply(RandomArray(DType::kF64, {1024, 1024}), RandomArray(DType::kF64, {1024, 1})), IsOk());
}

// The server cannot tell these from idle streams, so no timer ends them.
TEST_F(Served, HalfSentMessagesBeyondGrpcsBuffersStarveNobody) {
  Start();
  v1::MultiplyStreamRequest message;
  *message.add_calls()->mutable_request() =
      RequestOf(RandomArray(DType::kF64, {2000, 1024}), RandomArray(DType::kF64, {1024, 1}));
  const Array a = RandomArray(DType::kF64, {3000, 1024});
  const Array b = RandomArray(DType::kF64, {1024, 1});
  std::ofstream("/proc/self/clear_refs") << "5";
  const int64_t before = OwnPeakMemory();
  struct Hog {
    StallingChannel channel;
    grpc::ClientContext context;
    std::future<bool> written;
    ~Hog() { context.TryCancel(); }
  };
  // 300 MiB, where gRPC has room for 256.
  std::vector<std::unique_ptr<Hog>> hogs;
  for (int i = 0; i < 75; ++i) {
    Hog& hog = *hogs.emplace_back(new Hog{{Dial(server_->address()), 4 << 20}});
    hog.written = std::async(std::launch::async, [&] {
      return v1::GemmService::NewStub(hog.channel.get())->MultiplyStream(&hog.context)->Write(message);
    });
    ASSERT_TRUE(Eventually([&] {
      return hog.channel.has_stalled() || hog.written.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    }));
  }
  EXPECT_TRUE(Eventually([&] { return client_->Multiply(a, b).ok(); }));
  EXPECT_TRUE(IsServing(RawChannel(server_->address())));
  ExpectMemoryBelow(OwnPeakMemory() - before, 2 * (2 * 64 + 128));
}

TEST_F(Served, OurClientRetriesALargeCallThatFindsThePoolFull) {
  Start();
  const Array a = RandomArray(DType::kF32, {20000, 1024});
  const Array b = RandomArray(DType::kF32, {1024, 2});
  engine_->SetStalled(true);
  std::vector<std::future<absl::StatusOr<Array>>> answers;
  for (int i = 0; i < 6; ++i)
    answers.push_back(std::async(std::launch::async, [&] { return client_->Multiply(a, b); }));
  EXPECT_TRUE(Eventually([&] { return Metric("staging_refusals_total") > 0; }));
  engine_->SetStalled(false);
  for (auto& answer : answers) {
    EXPECT_TRUE(IsProduct(MatrixOf(answer.get().value()).Rows(19990, 10), {MatrixOf(a).Rows(19990, 10), MatrixOf(b)}));
  }
}

TEST_F(Served, CallsPastAConnectionsLimitWaitInTheClient) {
  constexpr int kCalls = kMostCallsOnAConnection + 200;
  Start();
  const v1::MultiplyRequest request = RequestOf(RandomArray(DType::kF32, {1, 2}), RandomArray(DType::kF32, {2, 2}));
  ASSERT_THAT(Call(request), IsOk());
  engine_->SetStalled(true);
  std::deque<grpc::ClientContext> contexts(kCalls);
  std::vector<v1::MultiplyResponse> responses(kCalls);
  std::atomic<int> answered = 0;
  absl::BlockingCounter open(kCalls);
  for (int i = 0; i < kCalls; ++i) {
    stub_->async()->Multiply(&contexts[i], &request, &responses[i], [&](const grpc::Status& status) {
      // Now and then gRPC turns a stream away unread (REFUSED_STREAM) at the very limit.
      EXPECT_THAT(wire::FromGrpc(status), AnyOf(IsOk(), Fails(kUnavailable, "error code 7")));
      answered += static_cast<int>(status.ok());
      open.DecrementCount();
    });
  }
  AwaitMetric("staging_used_bytes", kMostCallsOnAConnection * 4096);
  engine_->SetStalled(false);
  open.Wait();
  EXPECT_GT(answered, kMostCallsOnAConnection);
}

TEST_F(Served, OpenUploadsPastTheLimitAreRefusedAndMultiplicationsGoOn) {
  Start();
  std::deque<grpc::ClientContext> contexts;
  std::vector<std::unique_ptr<grpc::ClientWriter<v1::UploadRequest>>> uploads;
  v1::UploadResponse response;
  const std::array stubs = {v1::GemmService::NewStub(RawChannel(server_->address())),
                            v1::GemmService::NewStub(RawChannel(server_->address()))};
  auto list = [&] { return RawCall(RawChannel(server_->address()), "/gemmserve.v1.GemmService/ListFiles").status(); };
  for (int i = 0; i < kMostCallThreads + 50; ++i) {
    uploads.push_back(stubs[i % 2]->Upload(&contexts.emplace_back(), &response));
    if (i == kMostCallThreads - 50) {
      EXPECT_THAT(list(), IsOk());
    }
  }
  EXPECT_TRUE(Eventually([&] { return absl::IsResourceExhausted(list()); }));
  EXPECT_THAT(Call(RequestOf(RandomArray(DType::kF32, {1, 2}), RandomArray(DType::kF32, {2, 2}))), IsOk());
  EXPECT_TRUE(IsServing(RawChannel(server_->address())));
  for (grpc::ClientContext& context : contexts) context.TryCancel();
  EXPECT_TRUE(Eventually([&] { return list().ok(); }));
}

TEST_F(Served, ASecondServerNeverTakesAnAddressFromTheFirst) {
  Start();
  ServerOptions second = options_;
  second.listen = "localhost" + server_->address().substr(server_->address().rfind(':'));
  EXPECT_THAT(Server::Start(second, *engine_), Fails(kFailedPrecondition, "another program has it"));
  second.listen = "unix:" + directory_ / "s";
  const std::unique_ptr<Server> owner = Server::Start(second, *engine_).value();
  EXPECT_THAT(Server::Start(second, *engine_), Fails(kFailedPrecondition, "another program has it"));
  EXPECT_TRUE(IsServing(RawChannel(second.listen)));
}

TEST_F(Programs, ConnectionsPastTheLimitAreClosedAndTheOthersGoOn) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  if (files.rlim_max < kMostConnections + 500) GTEST_SKIP() << "needs a higher ulimit -n";
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  StartServer();
  const std::shared_ptr<grpc::Channel> first = RawChannel(address_);
  ASSERT_TRUE(IsServing(first));
  std::vector<File> sockets;
  for (int i = 1; i < kMostConnections + 10; ++i) sockets.push_back(Dial(address_));
  EXPECT_TRUE(Eventually([&] { return std::ranges::count_if(sockets, HasEnded) == 10; }));
  EXPECT_TRUE(IsServing(first));
  ExpectMemoryBelow(server_->PeakMemoryBytes(), 512);
  sockets.clear();
  EXPECT_TRUE(Eventually([&] { return IsServing(RawChannel(address_)); }));
}

TEST_F(Programs, HeadersThatWouldSwellAreRefused) {
  StartServer();
  auto file = [](const std::string& header) {
    const uint64_t length = header.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header;
  };
  EXPECT_THAT(Upload(address_, file("{\"w\":" + std::string(kMaxSafetensorsHeaderBytes - 5, '['))),
              Fails(kInvalidArgument, "which is the limit"));
  EXPECT_THAT(Upload(address_, file("{" + std::string(kMaxSafetensorsHeaderBytes, ' '))),
              Fails(kInvalidArgument, "the limit is 16777216"));
  EXPECT_THAT(Upload(address_, file("{\"w\":" + std::string(500000, '[') + std::string(500000, ']') + "}")),
              Fails(kInvalidArgument, "no valid dtype"));
  ExpectMemoryBelow(server_->PeakMemoryBytes(), 256);
}

TEST_F(Programs, AThousandSwapsLeaveMemoryFlat) {
  StartServer();
  const std::unique_ptr<Client> client = Client::Connect(address_).value();
  const Array a = RandomArray(DType::kF32, {1, 256});
  const std::array weights = {RandomArray(DType::kF32, {256, 256}, 1), RandomArray(DType::kF32, {256, 256}, 2)};
  int64_t early = 0;
  for (int swap = 0; swap < 1000; ++swap) {
    ASSERT_THAT(client->Put("w", weights[swap % 2]), IsOk());
    ASSERT_TRUE(
        IsProduct(MatrixOf(client->Multiply(a, "w").value()).Rows(0, 1), {MatrixOf(a), MatrixOf(weights[swap % 2])}));
    if (swap == 200) early = server_->PeakMemoryBytes();
  }
  // A leak of the weights would be 200 MiB.
  ExpectMemoryBelow(server_->PeakMemoryBytes() - early, 48);
}

}  // namespace
}  // namespace gemmserve::testing
