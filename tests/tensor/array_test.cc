#include "tensor/array.h"

#include <cmath>

#include "tensor/convert.h"
#include "tensor/promotion.h"
#include "tensor/text.h"
#include "tests/support/arrays.h"
#include "tests/support/elements.h"

namespace gemmserve::testing {
namespace {

using enum DType;
using ::testing::ElementsAre;

double Rounded(DType type, double value) { return ValuesOf(ArrayOf(type, {1}, {value}))[0]; }

TEST(ConvertTest, RoundsOnceToNearestEven) {
  EXPECT_EQ(Rounded(kF16, 1 + 0x1p-11), 1);
  EXPECT_EQ(Rounded(kF16, 1 + 0x1p-11 + 0x1p-40), 1 + 0x1p-10);
  EXPECT_EQ(Rounded(kBF16, 1 + 0x1p-8 + 0x1p-40), 1 + 0x1p-7);
  EXPECT_EQ(Rounded(kF16, 65520), INFINITY);
  EXPECT_EQ(Rounded(kF16, 0x1p-24), 0x1p-24);
  EXPECT_THAT(ValuesOf(Converted(ArrayOf(kF32, {4}, {1 + 0x1p-8, 1 + 3 * 0x1p-8, -3.4e38, NAN}), kBF16)),
              ElementsAre(1, 1 + 0x1p-6, -INFINITY, ::testing::IsNan()));
}

TEST(ConvertTest, TransposesBetweenPaddedLayouts) {
  const Array from = RandomArray(kF16, {70, 45});
  const Array memory = RandomArray(kF64, {45, 80});
  const View to{Layout::Of(kF64, 70, 45, Order::kColumnMajor, 80), memory.data.get()};
  const double padding = ReadElement(MatrixOf(memory), 0, 70);
  ConvertMatrix(MatrixOf(from), to);
  const std::vector<double> expected = ValuesOf(from);
  const std::vector<double> actual = ValuesOf(memory);
  for (int i = 0; i < 70 * 45; ++i) ASSERT_EQ(actual[i % 45 * 80 + i / 45], expected[i]);
  EXPECT_EQ(actual[70], padding);
}

TEST(ArrayTest, ReordersFortranArraysOfAnyRank) {
  std::vector<double> values(120);
  for (int i = 0; i < 120; ++i) values[i] = i;
  Array array = ArrayOf(kF32, {2, 3, 1, 4, 5}, values);
  array.order = Order::kColumnMajor;
  const std::vector<double> ordered = ValuesOf(array);
  for (int i = 0; i < 120; ++i) ASSERT_EQ(ordered[i], i / 60 + 2 * (i / 20 % 3) + 6 * (i / 5 % 4) + 24 * (i % 5));
}

TEST(ArrayTest, RefusesSizesThatOverflow) {
  EXPECT_THAT(Array::Allocate(kF32, {1LL << 40, 1LL << 40}), Fails(absl::StatusCode::kResourceExhausted, "no memory"));
  EXPECT_FALSE(CheckedProduct(Shape{0, 1LL << 40, 1LL << 40}));
  EXPECT_FALSE(CheckedProduct(Shape{-1}));
  EXPECT_EQ(CheckedProduct(Shape{3, 0}), 0);
}

TEST(PromotionTest, FollowsNumPy) {
  EXPECT_EQ((OperandTypes{kF16, kF16}.result()), kF16);
  EXPECT_EQ((OperandTypes{kF16, kBF16}.result()), kF32);
  EXPECT_EQ((OperandTypes{kF16, kF16, kF32}.result()), kF32);
  EXPECT_EQ((OperandTypes{kF16, kF16, kF32}.product()), kF16);
  EXPECT_EQ((OperandTypes{kF16, kF16, kF64}.product()), kF64);
}

TEST(PromotionTest, FastRoundsOnlyF32) {
  auto product = [](DType a, DType b) { return OperandTypes{.a = a, .b = b, .fast = true}.product(); };
  EXPECT_EQ(product(kF32, kF32), kF16);
  EXPECT_EQ(product(kF32, kBF16), kBF16);
  EXPECT_EQ(product(kF16, kBF16), kF32);
  EXPECT_EQ(product(kF32, kF64), kF64);
}

TEST(QuoteTest, KeepsTextHarmlessAndShort) {
  EXPECT_EQ(Quote("é\n\x1b[2J"), "\"é\\n\\x1b[2J\"");
  EXPECT_EQ(Quote(std::string(255, 'x') + "é"), "\"" + std::string(255, 'x') + "...\"");
}

}  // namespace
}  // namespace gemmserve::testing
