#include "server/engine/cpu_layer.h"

#include <atomic>
#include <cmath>
#include <thread>

#include "tests/support/arrays.h"
#include "tests/support/layer_oracle.h"

namespace gemmserve::testing {
namespace {

using enum DType;

TEST(CpuThreadsTest, LoopsOnSeveralThreadsEachRunEveryRowOnce) {
  CpuThreads threads(5);
  std::vector<std::jthread> callers;
  for (const int rows : {0, 1, 3, 64}) {
    callers.emplace_back([&threads, rows] {
      for (int round = 0; round < 200; ++round) {
        std::vector<int> runs(rows);
        threads.ForRows(rows, 1 << 20, [&](int64_t first, int64_t count) {
          for (int64_t row = first; row < first + count; ++row) ++runs.at(row);
        });
        ASSERT_EQ(runs, std::vector<int>(rows, 1));
      }
    });
  }
}

TEST(CpuLayerTest, TilesCoverTheResultForAnyNumberOfThreads) {
  for (const int count : {2, 7, 12}) {
    CpuThreads threads(count);
    for (const auto& [m, n, k] : {std::tuple(1, 1301, 1500), {2, 33, 40000}, {3000, 5, 900}, {150, 337, 400}}) {
      for (const Order order : {Order::kRowMajor, Order::kColumnMajor}) {
        const Array a = RandomArray(kF32, {m, k}, 1, order), b = RandomArray(kF32, {k, n}, 2, order);
        const Array c = RandomArray(kF32, {m, n}, 3), d = Array::Allocate(kF32, {m, n}).value();
        std::fill_n(d.data.get(), d.bytes(), std::byte{0xff});
        ApplyLayer({.alpha = -2, .beta = 3}, {MatrixOf(a), MatrixOf(b), MatrixOf(c), {}, MatrixOf(d)}, threads);
        EXPECT_TRUE(IsProduct(MatrixOf(d), {MatrixOf(a), MatrixOf(b), MatrixOf(c), -2, 3})) << count << " " << m;
      }
    }
  }
}

TEST(CpuLayerTest, ActivationsKeepTheirBoundOverTheWholeRange) {
  std::vector<double> values;
  for (int step = -100000; step < 100000; ++step) values.push_back(static_cast<float>(step * 0.00111));
  for (int step = -1200; step < 1200; ++step) {
    for (const float sign : {-1.0F, 1.0F}) values.push_back(sign * std::exp2(static_cast<float>(step) / 10));
  }
  const int64_t n = std::ssize(values);
  const Array one = ArrayOf(kF32, {1, 1}, {1}), b = ArrayOf(kF32, {1, n}, values), d = RandomArray(kF32, {1, n});
  CpuThreads threads(1);
  for (const Activation activation : kActivations) {
    ApplyLayer({.activation = activation}, {MatrixOf(one), MatrixOf(b), {}, {}, MatrixOf(d)}, threads);
    const std::vector<double> results = ValuesOf(d);
    for (int64_t i = 0; i < n; ++i) {
      const double size = activation == Activation::kSigmoid ? 1 : std::abs(values[i]);
      ASSERT_NEAR(results[i], ExactActivation(activation, values[i]), 8 * 0x1p-24 * size)
          << Name(activation) << " of " << values[i];
    }
  }
}

}  // namespace
}  // namespace gemmserve::testing
