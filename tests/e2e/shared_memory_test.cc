#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "client/cpp/connection.h"
#include "tests/e2e/served.h"

namespace gemmserve::testing {
namespace {

using enum absl::StatusCode;
using enum DType;

class SharedMemoryTest : public OnEachEngine {
 protected:
  static constexpr int64_t kBytes = 1 << 20;

  ~SharedMemoryTest() override { shm_unlink(key_.c_str()); }
  void TearDown() override {
    if (stream_) context_->TryCancel();
    stream_.reset();
    OnEachEngine::TearDown();
  }

  // The handshake, as a client generated from the proto does it.
  absl::StatusOr<std::string> Share(bool answers_challenge = true) {
    stream_.reset();
    stream_ = stub_->ShareMemory(&context_.emplace());
    v1::ShareMemoryRequest request;
    v1::ShareMemoryResponse response;
    request.set_key(key_);
    if (stream_->Write(request) && stream_->Read(&response)) {
      if (answers_challenge) Write(0, response.challenge());
      if (stream_->Write({}) && stream_->Read(&response)) return response.region();
    }
    return wire::FromGrpc(stream_->Finish());
  }

  void Write(int64_t offset, std::string_view bytes) const {
    ASSERT_THAT(file_.WriteAt(offset, std::as_bytes(std::span(bytes))), IsOk());
  }

  // [1, 2] as a column at `a_offset`, times [3, 4], to `d_offset`.
  v1::MultiplyRequest Request(const std::string& region, int64_t a_offset, int64_t d_offset) const {
    v1::MultiplyRequest request = RequestOf(a_, ArrayOf(kF32, {1, 2}, {3, 4}));
    request.mutable_a()->clear_data();
    request.mutable_a()->mutable_shared()->set_region(region);
    request.mutable_a()->mutable_shared()->set_offset_bytes(a_offset);
    request.mutable_output_shared()->set_region(region);
    request.mutable_output_shared()->set_offset_bytes(d_offset);
    return request;
  }

  const Array a_ = ArrayOf(kF32, {2, 1}, {1, 2});
  const std::string key_ = absl::StrCat("/gemmserve-test-", getpid());
  const File file_ = File::Adopt(shm_open(key_.c_str(), O_RDWR | O_CREAT | O_TRUNC, 0600), "create it").value();
  std::optional<grpc::ClientContext> context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::ShareMemoryRequest, v1::ShareMemoryResponse>> stream_;
};

TEST_P(SharedMemoryTest, TheClientsArraysAreUsedInPlace) {
  const Array b = RandomArray(kF16, {300, 200}, 1);
  for (const bool transposed : {false, true}) {
    const Array a = RandomArray(kF16, transposed ? Shape{300, 900} : Shape{900, 300}, 2);
    const Array c = RandomArray(kF16, {900, 200}, 3);
    auto shared = [&](const Array& array) {
      Array copy = client_->AllocateShared(array.type, array.shape).value();
      std::memcpy(copy.data.get(), array.data.get(), array.bytes());
      return copy;
    };
    MultiplyOptions options{.transpose_a = transposed, .beta = 2, .c = c};
    const Array sent = client_->Multiply(a, b, options).value();
    options.c = shared(c);
    options.allocate = [&](DType type, const Shape& shape) { return client_->AllocateShared(type, shape); };
    const Array d = client_->Multiply(shared(a), b, options).value();
    EXPECT_TRUE(
        IsProduct(MatrixOf(d), {transposed ? MatrixOf(a).Transposed() : MatrixOf(a), MatrixOf(b), MatrixOf(c), 1, 2}));
    EXPECT_TRUE(!on_gpu() || BytesOf(d) == BytesOf(sent));
  }
}

TEST_P(SharedMemoryTest, OffsetsStayInsideTheRegionAndPaddingIsLeftAlone) {
  Write(0, std::string(kBytes, '\0'));
  const std::string region = Share().value();
  for (const int64_t offset : {int64_t{-4}, int64_t{2}, kBytes - 4, INT64_MAX - 3}) {
    EXPECT_THAT(Call(Request(region, offset, 64)), Fails(kInvalidArgument, "a.shared"));
    EXPECT_THAT(Call(Request(region, 64, offset)), Fails(kInvalidArgument, "output_shared"));
  }
  const Array d = ArrayOf(kF32, {5}, {9, 9, 9, 9, 9});
  Write(4, BytesOf(a_));
  Write(kBytes - 20, BytesOf(d));
  v1::MultiplyRequest request = Request(region, 4, kBytes - 20);
  request.set_output_leading_dimension(3);
  EXPECT_TRUE(Call(request).value().d().data().empty());
  ASSERT_THAT(file_.ReadAt(kBytes - 20, {d.data.get(), 20}), IsOk());
  EXPECT_THAT(ValuesOf(d), ::testing::ElementsAre(3, 4, 9, 6, 8));
}

TEST_P(SharedMemoryTest, ARegionThatShrinksOrEndsInUseFailsOnlyItsRequests) {
  Write(0, std::string(kBytes, '\0'));
  const std::string region = Share().value();
  engine_->SetStalled(true);
  absl::Status status;
  std::thread caller([&] { status = Call(Request(region, 8192, 16384)).status(); });
  engine_->AwaitStalledLanes(1);
  ASSERT_EQ(ftruncate(file_.descriptor(), 0), 0);
  stream_->WritesDone();
  EXPECT_TRUE(stream_->Finish().ok());
  engine_->SetStalled(false);
  caller.join();
  EXPECT_THAT(status, Fails(kFailedPrecondition, "shrunk"));
  EXPECT_EQ(Call(Request(region, 0, 64)).status().code(), kNotFound);
  EXPECT_THAT(client_->Multiply(a_, a_, {.transpose_b = true}), IsOk());
  EXPECT_THAT(ReadWholeFile("/proc/self/maps"), ::testing::Not(::testing::HasSubstr(key_)));
}

TEST_P(SharedMemoryTest, OnlyAWriterMayShareAndOnlyRealMemory) {
  ASSERT_EQ(ftruncate(file_.descriptor(), int64_t{1} << 40), 0);
  EXPECT_THAT(Share(/*answers_challenge=*/false), Fails(kPermissionDenied, "challenge"));
  EXPECT_THAT(Share(), Fails(kFailedPrecondition, "holes"));
  shm_unlink(key_.c_str());
  EXPECT_THAT(Share(), Fails(kFailedPrecondition, "cannot be opened"));
}

INSTANTIATE_FOR_EACH_ENGINE(SharedMemoryTest);

TEST_F(Served, SharedMemoryIsOffByDefault) {
  options_.shared_memory = ServerOptions().shared_memory;
  Start();
  EXPECT_THAT(client_->AllocateShared(kF32, {4}), Fails(kFailedPrecondition, "--shared-memory"));
}

}  // namespace
}  // namespace gemmserve::testing
