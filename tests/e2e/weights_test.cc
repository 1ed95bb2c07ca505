// Stored weights, through the client.
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "absl/time/clock.h"
#include "tensor/array_file.h"
#include "tests/e2e/served.h"

namespace gemmserve::testing {
namespace {

using enum absl::StatusCode;
using enum DType;
using WeightsTest = OnEachEngine;

Array Constant(Shape shape, double value) {
  const std::vector<double> values(CheckedProduct(shape).value_or(0), value);
  return ArrayOf(kF32, std::move(shape), values);
}

TEST_P(WeightsTest, AFileLargerThanTheStagingMemoryComesBackWholeAndIsLoadedOnce) {
  const Array big = RandomArray(kF64, {3000, 3000}, 1, Order::kColumnMajor);
  const Array bias = RandomArray(kBF16, {7}, 2);
  const v1::FileInfo info = client_->Put("model", std::map<std::string, Array>{{"h.0/w", big}, {"bias", bias}}).value();
  EXPECT_EQ(ValuesOf(client_->Get("model/h.0/w").value()), ValuesOf(big));
  ASSERT_THAT(client_->GetSafetensors("model", directory_ / "copy"), IsOk());
  EXPECT_TRUE(ReadWholeFile(directory_ / "copy") == ReadWholeFile(options_.store / "model.safetensors"));
  ASSERT_THAT(client_->GetSafetensors("model/bias", directory_ / "copy"), IsOk());
  EXPECT_EQ(BytesOf(LoadArray({directory_ / "copy"}).value()), BytesOf(bias));

  const Array a = RandomArray(kF64, {1, 3000}, 3);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      const v1::MultiplyResponse response = Call(RequestOf(a, "model/h.0/w")).value();
      EXPECT_TRUE(IsProduct(MatrixOf(ResultOf(response)), {MatrixOf(a), MatrixOf(big)}));
      EXPECT_EQ(response.versions(0).name(), "model");
      EXPECT_EQ(response.versions(0).version(), info.version());
    });
  }
  threads.clear();
  EXPECT_EQ(engine_->loads, 1);
  EXPECT_GE(Metric("weights_resident_bytes"), big.bytes());
  EXPECT_THAT(client_->Delete("model"), IsOk());
  EXPECT_EQ(Metric("weights_resident_bytes"), 0);
  EXPECT_EQ(Call(RequestOf(a, "model/h.0/w")).status().code(), kNotFound);
}

TEST_P(WeightsTest, EachReplyMatchesTheOneVersionThatItNames) {
  constexpr int kSwaps = 60;
  const Array a = Constant({1, 64}, 1);
  std::map<int64_t, double> values = {{client_->Put("w", Constant({64, 64}, 0))->version(), 0}};
  std::atomic<bool> swapping = true;
  std::vector<v1::MultiplyResponse> responses;
  std::jthread reader([&] {
    while (swapping) responses.push_back(Call(RequestOf(a, "w")).value());
  });
  for (int i = 1; i <= kSwaps; ++i) {
    const int64_t version = client_->Put("w", Constant({64, 64}, i))->version();
    values[version] = 64 * i;
    EXPECT_EQ(Call(RequestOf(a, "w"))->versions(0).version(), version);
  }
  swapping = false;
  reader.join();
  for (const v1::MultiplyResponse& response : responses) {
    ASSERT_THAT(ValuesOf(ResultOf(response)), ::testing::Each(values.at(response.versions(0).version())));
  }
  EXPECT_LT(Metric("weights_resident_bytes"), 2 * 64 * 64 * 4);
}

INSTANTIATE_FOR_EACH_ENGINE(WeightsTest);

// Each weight takes a little over 16 KiB on any engine, and twice that while it loads. Four fit, with one loading.
class BudgetTest : public OnEachEngine {
 protected:
  BudgetTest() { options_.weight_budget_bytes = 5 * 17408; }

  void Store(int count) {
    for (int i = 0; i < count; ++i) ASSERT_THAT(client_->Put(absl::StrCat(i), Constant({64, 64}, i)), IsOk());
  }
  void Use(int weight) {
    EXPECT_THAT(ValuesOf(ResultOf(Call(RequestOf(Constant({1, 64}, 1), absl::StrCat(weight))).value())),
                ::testing::Each(64 * weight));
  }
};

TEST_P(BudgetTest, TheLeastRecentlyUsedMakesRoom) {
  Store(5);
  for (const int weight : {0, 1, 2, 3, 0, 4, 0, 2, 3}) Use(weight);
  EXPECT_EQ(Metric("weight_hits_total"), 4);
  EXPECT_EQ(Metric("weight_loads_total"), 5);
  EXPECT_EQ(Metric("weight_evictions_total"), 1);
  Use(1);
  EXPECT_EQ(Metric("weight_loads_total"), 6);
}

TEST_P(BudgetTest, TenTimesMoreWeightsThanFitAreAllServed) {
  Store(50);
  std::vector<std::jthread> threads;
  for (int first = 0; first < 12; ++first) {
    threads.emplace_back([this, first] {
      for (int i = 0; i < 100; ++i) Use((first * 5 + i * i) % 50);
    });
  }
  threads.clear();
  EXPECT_GT(Metric("weight_evictions_total"), 0);
  EXPECT_LE(Metric("weights_resident_bytes"), Metric("weights_budget_bytes"));
}

TEST_P(BudgetTest, ChainsThatEachNeedMostOfTheBudgetTakeTurns) {
  Store(9);
  auto chain = [](int first, int length) {
    v1::MultiplyRequest request = RequestOf(Constant({1, 64}, 1), "1");
    for (int i = 0; i < length; ++i) request.add_layers()->mutable_b()->set_stored(absl::StrCat(first + i));
    return request;
  };
  std::vector<std::jthread> threads;
  for (int first = 1; first <= 6; ++first) {
    threads.emplace_back([&, first] {
      for (int i = 0; i < 20; ++i) {
        EXPECT_THAT(ValuesOf(ResultOf(Call(chain(first, 3)).value())),
                    ::testing::Each(0x1p24 * first * (first + 1) * (first + 2)));
      }
    });
  }
  threads.clear();
  EXPECT_THAT(Call(chain(2, 6)), Fails(kResourceExhausted, "the request's tensors take"));
}

TEST_P(BudgetTest, WeightsThatCanNeverFitEvictNothing) {
  Store(1);
  Use(0);
  ASSERT_THAT(client_->Put("large", Constant({64, 400}, 1)), IsOk());
  EXPECT_THAT(Call(RequestOf(Constant({1, 64}, 1), "large")),
              Fails(kResourceExhausted, "may take 87040 (--weights-mib)"));
  EXPECT_EQ(Metric("weight_evictions_total"), 0);
}

INSTANTIATE_FOR_EACH_ENGINE(BudgetTest);

class StoreCallsTest : public Served {
  void SetUp() override { Start(); }
};

TEST_F(StoreCallsTest, FilesThatOthersChangeTakeEffect) {
  const Array a = Constant({1, 2}, 1);
  ASSERT_THAT(client_->Put("two", Constant({2, 1}, 2)), IsOk());
  ASSERT_THAT(client_->Put("w", Constant({2, 1}, 1)), IsOk());
  EXPECT_THAT(ValuesOf(client_->Multiply(a, "w").value()), ::testing::ElementsAre(2));
  std::filesystem::rename(options_.store / "two.safetensors", options_.store / "w.safetensors");
  AwaitMetric("weights_resident_bytes", 0);
  EXPECT_THAT(ValuesOf(client_->Multiply(a, "w").value()), ::testing::ElementsAre(4));
}

TEST_F(StoreCallsTest, ACopyThatSetsTheSizeFirstIsNotServedUntilItIsWhole) {
  ASSERT_THAT(client_->Put("original", Constant({64, 1000}, 1)), IsOk());
  const std::string bytes = ReadWholeFile(options_.store / "original.safetensors");
  const v1::MultiplyRequest request = RequestOf(Constant({1, 64}, 1), "w");
  auto copy = [&](size_t count) {
    File file =
        File::Adopt(open((options_.store / "w.safetensors").c_str(), O_WRONLY | O_CREAT, 0600), "create it").value();
    EXPECT_EQ(ftruncate(file.descriptor(), std::ssize(bytes)), 0);
    EXPECT_THAT(file.WriteAt(0, std::as_bytes(std::span(bytes).first(count))), IsOk());
    return file;
  };
  auto settled = [&] {
    absl::StatusOr<v1::MultiplyResponse> response = Call(request);
    for (; absl::IsUnavailable(response.status()); response = Call(request)) absl::SleepFor(absl::Milliseconds(20));
    return response;
  };
  {
    const File open = copy(bytes.size() / 2);
    EXPECT_THAT(Call(request), ::testing::AnyOf(Fails(kUnavailable, "still being written"),
                                                Fails(kFailedPrecondition, "never written")));
  }
  EXPECT_THAT(settled(), Fails(kFailedPrecondition, "its end was never written"));
  copy(bytes.size());
  EXPECT_THAT(ValuesOf(ResultOf(settled().value())), ::testing::Each(64));
}

TEST_F(StoreCallsTest, ListsInPagesAndShowsDamagedFiles) {
  ASSERT_THAT(client_->Put("a", Constant({2, 3}, 1)), IsOk());
  for (int i = 0; i < 1200; ++i)
    std::filesystem::copy(options_.store / "a.safetensors", options_.store / absl::StrCat("copy", i, ".safetensors"));
  WriteWholeFile(options_.store / "lfs.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  const std::vector<v1::FileInfo> files = client_->List().value();
  ASSERT_EQ(files.size(), 1202);
  EXPECT_TRUE(std::ranges::is_sorted(files, {}, &v1::FileInfo::name));
  EXPECT_THAT(files.front().tensors(0).shape(), ::testing::ElementsAre(2, 3));
  EXPECT_THAT(files.back().error(), ::testing::HasSubstr("Git LFS"));
  EXPECT_THAT(Call(RequestOf(Constant({1, 2}, 1), "lfs")), Fails(kFailedPrecondition, "Git LFS"));
}

TEST_F(StoreCallsTest, AnInterruptedUploadLeavesTheOldVersionAndNothingElse) {
  const int64_t version = client_->Put("w", Constant({2, 3}, 1))->version();
  const std::string whole = ReadWholeFile(options_.store / "w.safetensors");
  auto entries = [&] { return std::ranges::distance(std::filesystem::directory_iterator(options_.store)); };
  for (const bool cancel : {true, false}) {
    grpc::ClientContext context;
    v1::UploadResponse response;
    const auto writer = stub_->Upload(&context, &response);
    v1::UploadRequest request;
    request.set_name("w");
    request.set_data(whole.substr(0, whole.size() - 1));
    ASSERT_TRUE(writer->Write(request));
    ASSERT_TRUE(Eventually([&] { return entries() == 2; }));
    cancel ? context.TryCancel() : static_cast<void>(writer->WritesDone());
    EXPECT_THAT(wire::FromGrpc(writer->Finish()), cancel ? Fails(kCancelled, "") : Fails(kInvalidArgument, ""));
    ASSERT_TRUE(Eventually([&] { return entries() == 1; }));
    EXPECT_EQ(client_->List()->at(0).version(), version);
  }
}

}  // namespace
}  // namespace gemmserve::testing
