// What Multiply computes, through gRPC and on each engine, against FP64.
#include <cmath>
#include <random>

#include "tensor/convert.h"
#include "tests/e2e/served.h"
#include "tests/support/elements.h"

namespace gemmserve::testing {
namespace {

using enum DType;
using ::testing::ElementsAre;
using ConformanceTest = OnEachEngine;

// A random matrix with NaNs in its padding.
struct Padded {
  Padded(DType type, int64_t rows, int64_t cols, Order order, int64_t padding, uint64_t seed) {
    const ConstStack stack =
        *wire::PaddedStack(type, rows, cols, order, (order == Order::kRowMajor ? cols : rows) + padding, 1);
    memory = Array::Allocate(type, {stack.stride_bytes / SizeOf(type)}).value();
    std::fill_n(memory.data.get(), memory.bytes(), std::byte{0xff});
    view = {stack.first.layout(), memory.data.get()};
    ConvertMatrix(MatrixOf(RandomArray(type, {rows, cols}, seed)), view);
    wire::EncodeLayout(stack, order, message);
    message.set_data(wire::Alias(memory.data, seed % 2 == 0 ? memory.bytes() : view.span_bytes()));
  }
  Array memory;
  View view;
  v1::Matrix message;
};

// The "strided" reference workload, and more.
TEST_P(ConformanceTest, AnyTypesShapesOrdersTransposesAndLeadingDimensions) {
  std::mt19937 random(2);
  auto side = [&](double most) { return std::lround(std::pow(most, std::uniform_real_distribution<>()(random))) - 1; };
  auto order = [&] { return static_cast<Order>(random() % 2); };
  auto padding = [&] { return static_cast<int64_t>(random() % 2 * (random() % 9)); };
  for (int i = 0; i < 300; ++i) {
    SCOPED_TRACE(i);
    auto type = [&] { return kDTypes[random() % 4 == 0 ? random() % 4 : i % 4]; };
    auto operand = [&](int64_t rows, int64_t cols, bool transposed, bool plain = false) {
      return Padded{type(),
                    transposed ? cols : rows,
                    transposed ? rows : cols,
                    plain ? Order::kRowMajor : order(),
                    plain ? 0 : padding(),
                    random()};
    };
    const int64_t m = side(200), n = side(200), k = side(3000);
    const bool transpose_a = random() % 2 == 0, transpose_b = random() % 2 == 0, stored = random() % 2 == 0;
    const Padded a = operand(m, k, transpose_a);
    const Padded b = operand(k, n, transpose_b, stored);
    const Padded c = operand(m, n, false);
    const Expectation expected{transpose_a ? a.view.Transposed() : a.view, transpose_b ? b.view.Transposed() : b.view,
                               c.view, random() % 2 == 0 ? 1 : -0.7, random() % 2 == 0 ? 0 : 1.3};
    v1::MultiplyRequest request;
    *request.mutable_a() = a.message;
    request.set_transpose_a(transpose_a);
    v1::Layer& layer = *request.add_layers();
    *layer.mutable_b()->mutable_matrix() = b.message;
    if (stored) {
      ASSERT_THAT(client_->Put("b", Array::Borrow(b.view.type, {b.view.rows, b.view.cols}, b.view.data)), IsOk());
      layer.mutable_b()->set_stored("b");
    }
    layer.set_transpose_b(transpose_b);
    layer.set_alpha(expected.alpha);
    layer.set_beta(expected.beta);
    *layer.mutable_c() = c.message;
    DType output = Promote(Promote(a.view.type, b.view.type), expected.beta != 0 ? c.view.type : a.view.type);
    if (random() % 2 == 0) request.set_output_type(wire::Encode(output = type()));
    request.set_output_order(wire::Encode(order()));
    request.set_output_leading_dimension((request.output_order() == v1::ORDER_ROW_MAJOR ? n : m) + padding());

    const absl::StatusOr<v1::MultiplyResponse> response = Call(request);
    ASSERT_THAT(response, IsOk());
    EXPECT_EQ(response->d().type(), wire::Encode(output));
    EXPECT_EQ(response->d().order(), request.output_order());
    ASSERT_TRUE(IsProduct(MatrixOf(ResultOf(*response)), expected));
  }
}

TEST_P(ConformanceTest, TheResultsPaddingIsZeros) {
  v1::MultiplyRequest request = RequestOf(ArrayOf(kF32, {2, 1}, {1, 2}), ArrayOf(kF32, {1, 2}, {3, 4}));
  request.set_output_leading_dimension(3);
  const v1::MultiplyResponse response = Call(request).value();
  EXPECT_EQ(response.d().leading_dimension(), 3);
  EXPECT_EQ(response.d().data(), BytesOf(ArrayOf(kF32, {6}, {3, 4, 0, 6, 8, 0})));
}

TEST_P(ConformanceTest, TheTileWorkloadRoundsF32ToF16OnTheDevice) {
  const Array a = RandomArray(kF32, {16, 16}, 1);
  const Array b = RandomArray(kF32, {16, 16}, 2, Order::kColumnMajor);
  v1::MultiplyRequest request = RequestOf(a, b);
  request.set_precision(v1::PRECISION_FAST);
  request.set_output_order(v1::ORDER_COLUMN_MAJOR);
  const Array d = ResultOf(Call(request).value());
  EXPECT_EQ(d.type, kF32);
  EXPECT_TRUE(IsProduct(MatrixOf(d), {MatrixOf(Converted(a, kF16)), MatrixOf(Converted(b, kF16))}));
  EXPECT_FALSE(IsProduct(MatrixOf(d), {MatrixOf(a), MatrixOf(b)}));
}

TEST_P(ConformanceTest, SumsAreKeptInFp32AndRoundedOnce) {
  const Array a = ArrayOf(kF16, {1, 4}, {60000, 60000, -60000, -60000});
  EXPECT_THAT(ValuesOf(client_->Multiply(a, ArrayOf(kF16, {4, 1}, {2, 1, 2, 0.5})).value()), ElementsAre(30000));
  const Array ones = ArrayOf(kBF16, {3000}, std::vector<double>(3000, 1));
  EXPECT_THAT(ValuesOf(client_->Multiply(ones, ones, {.output_type = kF32}).value()), ElementsAre(3000));
}

TEST_P(ConformanceTest, F32KeepsItsWholeRange) {
  for (const size_t k : {2, 500}) {
    std::vector<double> a(2 * k), b(2 * k);
    std::tie(a[0], a[k - 1], a[k]) = std::tuple(1e20, 1e-20, INFINITY);
    std::tie(b[0], b[k - 1], b[k]) = std::tuple(1e-20, 1e20, 1);
    const Shape shape = {2, static_cast<int64_t>(k)};
    EXPECT_THAT(
        ValuesOf(client_->Multiply(ArrayOf(kF32, shape, a), ArrayOf(kF32, shape, b), {.transpose_b = true}).value()),
        ElementsAre(::testing::DoubleNear(2, 1e-6), ::testing::DoubleNear(1e20, 1e14), INFINITY, INFINITY));
  }
}

TEST_P(ConformanceTest, NanFollowsIeeeAndCIsNotReadWithBetaZero) {
  for (const DType type : kDTypes) {
    v1::MultiplyRequest request = RequestOf(ArrayOf(type, {3, 1}, {NAN, INFINITY, 1}), ArrayOf(type, {1, 1}, {2}));
    request.mutable_layers(0)->set_alpha(0);
    *request.mutable_layers(0)->mutable_c() = MessageOf(ArrayOf(type, {3, 1}, {NAN, NAN, NAN}));
    EXPECT_THAT(ValuesOf(ResultOf(Call(request).value())), ElementsAre(::testing::IsNan(), ::testing::IsNan(), 0));
  }
}

TEST_P(ConformanceTest, StacksArePairedOrBroadcast) {
  const Array a = RandomArray(kF16, {300, 5, 70}, 1);
  const Array b = RandomArray(kF16, {300, 70, 9}, 2);
  ASSERT_THAT(client_->Put("b", b), IsOk());
  for (const Operand& operand : {Operand(b), Operand("b")}) {
    const Array paired = ResultOf(Call(RequestOf(a, operand)).value());
    const Array broadcast = ResultOf(Call(RequestOf(Array::Borrow(kF16, {5, 70}, a.data.get()), operand)).value());
    for (int64_t i = 0; i < 300; ++i) {
      ASSERT_TRUE(IsProduct(MatrixOf(paired).Rows(5 * i, 5), {a.stack()[i], b.stack()[i]}));
      ASSERT_TRUE(IsProduct(MatrixOf(broadcast).Rows(5 * i, 5), {a.stack()[0], b.stack()[i]}));
    }
  }
}

TEST_P(ConformanceTest, ALargeRequestIsCutIntoRowBlocksAndItsBLoadedOnce) {
  for (const Order order : {Order::kRowMajor, Order::kColumnMajor}) {
    const Array a = RandomArray(kF16, {400, 5}, 1, order);
    const Array b = RandomArray(kF16, {5, 17000}, 2, order);
    v1::MultiplyRequest request = RequestOf(a, b);
    request.set_output_order(wire::Encode(order));
    EXPECT_TRUE(IsProduct(MatrixOf(ResultOf(Call(request).value())), {MatrixOf(a), MatrixOf(b)}));
  }
  EXPECT_GE(Metric("batch_rows_count"), 4);
  EXPECT_EQ(engine_->loads, 2);
}

TEST_P(ConformanceTest, ARowLargerThanABatch) {
  const Array a = RandomArray(kF16, {1, 1500000}, 1);
  const Array b = RandomArray(kF32, {1500000, 2}, 2);
  EXPECT_TRUE(IsProduct(MatrixOf(ResultOf(Call(RequestOf(a, b)).value())), {MatrixOf(a), MatrixOf(b)}));
}

// Requests of every kind wait behind stalled lanes, and so meet in one batch.
TEST_P(ConformanceTest, ARequestIsTheSameInAnyCompany) {
  std::vector<Array> weights;
  for (int i = 0; i < 6; ++i) {
    ASSERT_THAT(
        client_->Put(absl::StrCat("w", i), weights.emplace_back(RandomArray(kDTypes[i % 4], {200 + 7 * i, 90 + i}, i))),
        IsOk());
  }
  constexpr int kCount = 90;
  std::vector<v1::MultiplyRequest> requests;
  std::vector<Array> alone;
  for (int i = 0; i < kCount; ++i) {
    const Array& b = weights[i % 6];
    const Array a = RandomArray(b.type, {i % 5 == 0 ? 2 : 10, b.shape[0]}, i, static_cast<Order>(i % 7 == 0));
    const Array c = RandomArray(b.type, {a.shape[0], b.shape[1]}, i + kCount);
    if (i % 4 == 0) WriteElement(MatrixOf(a), 1, 1, NAN);
    v1::MultiplyRequest& request =
        requests.emplace_back(RequestOf(a, i % 11 == 0 ? Operand(b) : absl::StrCat("w", i % 6)));
    request.mutable_layers(0)->set_beta(i / 6 % 2);
    *request.mutable_layers(0)->mutable_c() = MessageOf(c);
    alone.push_back(ResultOf(Call(request).value()));
    ASSERT_TRUE(
        IsProduct(MatrixOf(alone.back()), {MatrixOf(a), MatrixOf(b), MatrixOf(c), 1, request.layers(0).beta()}));
  }

  std::vector<Array> together(kCount);
  CallTogether(kCount, [&](int i) { together[i] = ResultOf(Call(requests[i]).value()); });
  EXPECT_EQ(Metric("batch_requests_count"), kCount + engine_->info().lanes + 1);
  for (int i = 0; i < kCount; ++i) {
    if (on_gpu()) {
      EXPECT_EQ(BytesOf(together[i]), BytesOf(alone[i])) << i;
    }
    const v1::Layer& layer = requests[i].layers(0);
    v1::MultiplyResponse operand;
    *operand.mutable_d() = requests[i].a();
    const Array a = ResultOf(operand);
    *operand.mutable_d() = layer.c();
    EXPECT_TRUE(IsProduct(MatrixOf(together[i]),
                          {MatrixOf(a), MatrixOf(weights[i % 6]), MatrixOf(ResultOf(operand)), 1, layer.beta()}));
  }
}

INSTANTIATE_FOR_EACH_ENGINE(ConformanceTest);

}  // namespace
}  // namespace gemmserve::testing
