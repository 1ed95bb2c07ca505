// The oracle must be able to fail.
#include "tensor/convert.h"
#include "tests/support/arrays.h"

namespace gemmserve::testing {
namespace {

TEST(OracleTest, AcceptsOnlyTheRoundedProduct) {
  const Array a = ArrayOf(DType::kF16, {1, 2}, {1, 2});
  const Array b = ArrayOf(DType::kF16, {2, 1}, {3, 4});
  auto accepts = [&](DType type, double value) {
    return static_cast<bool>(IsProduct(MatrixOf(ArrayOf(type, {1, 1}, {value})), {MatrixOf(a), MatrixOf(b)}));
  };
  EXPECT_TRUE(accepts(DType::kF16, 11));
  EXPECT_FALSE(accepts(DType::kF16, 11 + 0x1p-7));
  EXPECT_FALSE(accepts(DType::kF32, 11.0001));
  EXPECT_FALSE(accepts(DType::kF64, 11 + 1e-12));
  EXPECT_FALSE(accepts(DType::kF16, NAN));
  EXPECT_FALSE(accepts(DType::kF16, INFINITY));
}

}  // namespace
}  // namespace gemmserve::testing
