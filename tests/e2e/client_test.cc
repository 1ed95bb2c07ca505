// The C++ client: numpy.matmul's shapes, row blocks, retries and the asynchronous API.
#include <atomic>
#include <cstring>
#include <future>
#include <random>
#include <thread>

#include "absl/synchronization/blocking_counter.h"
#include "client/load/load.h"
#include "tests/e2e/served.h"

namespace gemmserve::testing {
namespace {

using enum absl::StatusCode;
using enum DType;

class ClientTest : public OnEachEngine {
 protected:
  void UseBlocksOf(int64_t bytes) {
    client_ = Client::Connect(server_->address(), {.connections = 2, .block_bytes = bytes}).value();
  }
};

// Matrix number `index` of a result with the leading dimensions `full`, in an operand that may broadcast them.
ConstView Broadcast(const Array& ordered, int64_t rows, int64_t cols, Shape leading, const Shape& full, int64_t index) {
  leading.insert(leading.begin(), full.size() - leading.size(), 1);
  int64_t offset = 0;
  int64_t stride = rows * cols * SizeOf(ordered.type);
  for (size_t i = full.size(); i-- > 0; index /= full[i], stride *= leading[i])
    offset += index % full[i] % leading[i] * stride;
  return {Layout::Of(ordered.type, rows, cols), ordered.data.get() + offset};
}

TEST_P(ClientTest, FollowsNumpyMatmulHoweverItIsCut) {
  std::mt19937 random(5);
  for (int i = 0; i < 150; ++i) {
    SCOPED_TRACE(i);
    if (i % 50 == 0) UseBlocksOf(std::array{1 << 20, 600, 40}[i / 50]);
    const int64_t k = random() % 6;
    const bool a_vector = random() % 5 == 0, b_vector = random() % 5 == 0;
    const int64_t m = a_vector ? 1 : random() % 7, n = b_vector ? 1 : 1 + random() % 7;
    auto part_of = [&](const Shape& shape) {
      Shape part(shape.end() - static_cast<int>(random() % (shape.size() + 1)), shape.end());
      for (int64_t& size : part) size = random() % 3 == 0 ? 1 : size;
      return part;
    };
    const Shape of_a = a_vector ? Shape() : part_of({2, 3, 4}), of_b = b_vector ? Shape() : part_of({2, 3, 4});
    Shape full(std::max(of_a.size(), of_b.size()), 1);
    for (const Shape& shape : {of_a, of_b}) {
      for (size_t back = 1; back <= shape.size(); ++back) {
        full[full.size() - back] = std::max(full[full.size() - back], shape[shape.size() - back]);
      }
    }
    const Shape of_c = part_of(full);
    auto with = [](Shape shape, std::optional<int64_t> rows, std::optional<int64_t> cols, bool swap = false) {
      if (swap) std::swap(rows, cols);
      for (const auto& size : {rows, cols}) shape.insert(shape.end(), size ? 1 : 0, size.value_or(0));
      return shape;
    };
    const auto rows = a_vector ? std::nullopt : std::optional(m), cols = b_vector ? std::nullopt : std::optional(n);
    MultiplyOptions options{
        .transpose_a = random() % 2 == 0, .transpose_b = random() % 2 == 0, .alpha = 2, .beta = i % 2 * 3.0};
    auto make = [&](const Shape& shape) {
      return RandomArray(kF32, shape, random(), static_cast<Order>(random() % 2));
    };
    const Array a = make(with(of_a, rows, k, options.transpose_a)), b = make(with(of_b, k, cols, options.transpose_b));
    options.c = make(with(of_c, rows, cols));
    const bool stored = random() % 2 == 0;
    if (stored) {
      ASSERT_THAT(client_->Put("b", b), IsOk());
    }

    const absl::StatusOr<Array> d = client_->Multiply(a, stored ? Operand("b") : b, options);
    ASSERT_THAT(d, IsOk());
    ASSERT_EQ(d->shape, with(full, rows, cols));
    const Array row_a = *InRowMajorOrder(a), row_b = *InRowMajorOrder(b), row_c = *InRowMajorOrder(*options.c);
    for (int64_t index = 0; index < CheckedProduct(full); ++index) {
      auto matrix = [&](const Array& array, int64_t height, int64_t width, const Shape& leading, bool transposed) {
        return transposed ? Broadcast(array, width, height, leading, full, index).Transposed()
                          : Broadcast(array, height, width, leading, full, index);
      };
      ASSERT_TRUE(
          IsProduct(matrix(*d, m, n, full, false),
                    {matrix(row_a, m, k, of_a, options.transpose_a), matrix(row_b, k, n, of_b, options.transpose_b),
                     matrix(row_c, m, n, of_c, false), options.alpha, options.beta}));
    }
  }
}

TEST_P(ClientTest, ABLargerThanAMessageIsSentOnceAndGivesTheBitsOfAStoredOne) {
  const Array a = RandomArray(kF32, {40, 2100}, 1);
  const Array b = RandomArray(kF32, {2100, 2100}, 2, Order::kColumnMajor);
  UseBlocksOf(100000);
  int64_t done = 0;
  const Array d = client_->Multiply(a, b, {.progress = [&](int64_t blocks, int64_t) { done = blocks; }}).value();
  EXPECT_TRUE(IsProduct(MatrixOf(d), {MatrixOf(a), MatrixOf(b)}));
  EXPECT_EQ(done, 8);
  EXPECT_EQ(engine_->loads, 1);
  EXPECT_EQ(Metric(R"(batch_bytes_total{direction="in"})"), a.bytes());
  if (!on_gpu()) return;
  UseBlocksOf(1 << 20);
  ASSERT_THAT(client_->Put("b", b), IsOk());
  EXPECT_EQ(BytesOf(client_->Multiply(a, "b").value()), BytesOf(d));
}

TEST_P(ClientTest, AStackOfBsTravelsWithItsBlocks) {
  const Array a = RandomArray(kF32, {300, 2, 50}, 1), b = RandomArray(kF32, {300, 50, 40}, 2);
  UseBlocksOf(100000);
  int64_t done = 0;
  const Array d = client_->Multiply(a, b, {.progress = [&](int64_t blocks, int64_t) { done = blocks; }}).value();
  for (const int i : {0, 11, 299}) EXPECT_TRUE(IsProduct(d.stack()[i], {a.stack()[i], b.stack()[i]}));
  EXPECT_EQ(done, 28);
  EXPECT_EQ(engine_->loads, 0);
}

TEST_P(ClientTest, AsyncCallsOfEverySizeSucceedOrFailAlone) {
  const Array b = RandomArray(kF16, {64, 48}, 1);
  ASSERT_THAT(client_->Put("b", b), IsOk());
  constexpr int kCount = 3000;
  absl::BlockingCounter left(kCount);
  for (int i = 0; i < kCount; ++i) {
    const Array a = RandomArray(kF16, {i % 1000 == 1 ? 20000 : 1 + i % 3, 64}, i);
    const bool bad = i % 100 == 7;
    client_->MultiplyAsync(a, i % 9 == 0 ? Operand(b) : "b", {.alpha = bad ? 1e300 : 1},
                           [&, a, bad](absl::StatusOr<Array> d) {
                             if (bad) {
                               EXPECT_THAT(d, Fails(kInvalidArgument, "alpha"));
                             } else {
                               EXPECT_TRUE(d.ok() && IsProduct(MatrixOf(*d), {MatrixOf(a), MatrixOf(b)})) << d.status();
                             }
                             left.DecrementCount();
                           });
  }
  left.Wait();
  EXPECT_EQ(Metric(R"(requests_total{code="OK",method="MultiplyStream"})"), kCount - 30 - 3);
}

TEST_P(ClientTest, TheLoadGeneratorChecksResultsOverEveryTransport) {
  auto put = [&](const std::string& name, const Array& b) { return client_->Put(name, b).status(); };
  const Workload workload = Workload::Make({.m = 40, .n = 50, .k = 60, .weights = 3, .prefix = "w"}, put).value();
  LoadOptions options{.sender = {.slots = 4}, .warm_up = absl::ZeroDuration(), .duration = absl::Milliseconds(200)};
  for (const auto& [transport, rate] :
       {std::pair(Transport::kUnary, 0), {Transport::kClient, 200}, {Transport::kShared, 0}}) {
    options.sender.transport = transport;
    options.rate = rate;
    const LoadReport report = RunLoad(server_->address(), workload, options).value();
    EXPECT_THAT(report.first_failure, IsOk());
    EXPECT_GT(report.succeeded, 0);
    EXPECT_LE(report.p50, report.slowest);
    EXPECT_TRUE(rate == 0 || report.per_second < 2 * rate);
  }
  ASSERT_THAT(client_->Put("w1", RandomArray(kF16, {60, 50})), IsOk());
  EXPECT_THAT(RunLoad(server_->address(), workload, options), Fails(kDataLoss, "wrong"));
}

INSTANTIATE_FOR_EACH_ENGINE(ClientTest);

class ClientFaultTest : public Served {
  void SetUp() override { Start(); }
};

TEST_F(ClientFaultTest, AMisfitShowsBothShapesAndTheWayOut) {
  auto multiply = [&](const Shape& a, const Shape& b, const MultiplyOptions& options = {}) {
    return client_->Multiply(RandomArray(kF32, a), RandomArray(kF32, b), options);
  };
  EXPECT_THAT(multiply({2, 3}, {5, 3}),
              Fails(kInvalidArgument,
                    "A [2, 3] by B [5, 3]: A has 3 columns and B has 5 rows; they would fit with B transposed"));
  EXPECT_THAT(multiply({}, {1, 1}), Fails(kInvalidArgument, "scalar"));
  EXPECT_THAT(multiply({2, 1, 1}, {3, 1, 1}), Fails(kInvalidArgument, "do not broadcast"));
  EXPECT_THAT(multiply({2, 3}, {3, 4}, {.beta = 1, .c = RandomArray(kF32, {4, 2})}),
              Fails(kInvalidArgument, "C is [4, 2] and the result [2, 4]"));
}

TEST_F(ClientFaultTest, FollowsWeightsThatChangeShape) {
  const Array a = ArrayOf(kF32, {1, 1}, {2});
  for (const Shape& shape :
       {Shape{1, 2}, Shape{1, 0}, Shape{1, 3}, Shape{2, 1, 3}, Shape{1, 3}, Shape{1, 1, 3}, Shape{1, 1}, Shape{1}}) {
    ASSERT_THAT(client_->Put("w", RandomArray(kF32, shape)), IsOk());
    EXPECT_EQ(client_->Multiply(a, "w").value().shape, shape);
  }
}

TEST_F(ClientFaultTest, AllBlocksSeeOneVersion) {
  const auto cutter = Client::Connect(server_->address(), {.connections = 1, .block_bytes = 80}).value();
  ASSERT_THAT(client_->Put("w", ArrayOf(kF32, {1, 1}, {1})), IsOk());
  bool replaced = false;
  auto replace_once = [&](int64_t done, int64_t) {
    if (done != 3 || std::exchange(replaced, true)) return;
    EXPECT_THAT(client_->Put("w", ArrayOf(kF32, {1, 1}, {2})), IsOk());
  };
  const Array d =
      cutter->Multiply(ArrayOf(kF32, {200, 1}, std::vector<double>(200, 1)), "w", {.progress = replace_once}).value();
  EXPECT_THAT(ValuesOf(d), ::testing::Each(2));
}

TEST_F(ClientFaultTest, RidesOutARestartOnAUnixSocket) {
  server_.reset();
  options_.listen = "unix:" + directory_ / "socket";
  server_ = Server::Start(options_, *engine_).value();
  client_ = Client::Connect(server_->address()).value();
  const Array a = RandomArray(kF32, {3000, 100}, 1);
  const Array b = RandomArray(kF32, {100, 10}, 2);
  auto async = [&] {
    auto promise = std::make_shared<std::promise<absl::StatusOr<Array>>>();
    client_->MultiplyAsync(a, "b", {}, [promise](absl::StatusOr<Array> d) { promise->set_value(std::move(d)); });
    return promise->get_future();
  };
  ASSERT_THAT(client_->Put("b", b), IsOk());
  ASSERT_THAT(async().get(), IsOk());
  server_.reset();
  std::array answers = {async(), std::async(std::launch::async, [&] { return client_->Multiply(a, b); })};
  EXPECT_EQ(answers[1].wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
  server_ = Server::Start(options_, *engine_).value();
  for (auto& answer : answers) EXPECT_TRUE(IsProduct(MatrixOf(answer.get().value()), {MatrixOf(a), MatrixOf(b)}));
}

TEST_F(ClientFaultTest, AServerThatWasNeverThereIsNotWaitedFor) {
  const auto client = Client::Connect("unix:" + directory_ / "nobody", {.retry_time = absl::Hours(1)}).value();
  EXPECT_THAT(client->Info(), Fails(kUnavailable, "no gemmserve answers"));
}

}  // namespace
}  // namespace gemmserve::testing
