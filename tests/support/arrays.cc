#include "tests/support/arrays.h"

#include <cmath>
#include <random>
#include <utility>

#include "absl/log/check.h"
#include "tensor/convert.h"
#include "tests/support/error_bound.h"

namespace gemmserve::testing {
namespace {

ConstView Flat(const Array& array) {
  return {Layout::Of(array.type, 1, array.bytes() / SizeOf(array.type)), array.data.get()};
}

std::vector<double> Doubles(const ConstView& matrix) {
  std::vector<double> values(matrix.rows * matrix.cols);
  ConvertMatrix(matrix,
                {Layout::Of(DType::kF64, matrix.rows, matrix.cols), reinterpret_cast<std::byte*>(values.data())});
  return values;
}

}  // namespace

Array Converted(const Array& array, DType type) {
  Array converted = Array::Allocate(type, array.shape, array.order).value();
  ConvertMatrix(Flat(array), {Flat(converted).layout(), converted.data.get()});
  return converted;
}

Array ArrayOf(DType type, Shape shape, const std::vector<double>& values) {
  CHECK(CheckedProduct(shape) == std::ssize(values));
  return Converted(Array::Borrow(DType::kF64, std::move(shape), values.data()), type);
}

Array RandomArray(DType type, Shape shape, uint64_t seed, Order order) {
  std::mt19937_64 random(seed);
  std::normal_distribution<> normal;
  std::vector<double> values(CheckedProduct(shape).value_or(0));
  for (double& value : values) value = normal(random);
  Array array = ArrayOf(type, std::move(shape), values);
  array.order = order;
  return array;
}

std::vector<double> ValuesOf(const Array& array) { return Doubles(Flat(InRowMajorOrder(array).value())); }

::testing::AssertionResult IsProduct(const ConstView& d, const Expectation& expected) {
  const int64_t k = expected.a.cols;
  if (d.rows != expected.a.rows || d.cols != expected.b.cols) {
    return ::testing::AssertionFailure() << "the result is " << d.rows << " x " << d.cols;
  }
  const std::vector<double> a = Doubles(expected.a);
  const std::vector<double> b = Doubles(expected.b);
  const std::vector<double> c = expected.beta != 0 ? Doubles(expected.c) : std::vector<double>(d.rows * d.cols);
  const std::vector<double> actual = Doubles(d);
  const DType sum_type = SumType(Promote(Promote(expected.a.type, expected.b.type), d.type));
  for (int64_t row = 0; row < d.rows; ++row) {
    std::vector<double> sums(d.cols);
    std::vector<double> magnitudes(d.cols);
    for (int64_t step = 0; step < k; ++step) {
      for (int64_t col = 0; col < d.cols; ++col) {
        const double term = a[row * k + step] * b[step * d.cols + col];
        sums[col] += term;
        magnitudes[col] += std::abs(term);
      }
    }
    for (int64_t col = 0; col < d.cols; ++col) {
      const double addend = expected.beta * c[row * d.cols + col];
      const double exact = expected.alpha * sums[col] + addend;
      const double magnitude = std::abs(expected.alpha) * magnitudes[col] + std::abs(addend);
      if (!IsWithinBound(actual[row * d.cols + col], exact, magnitude, k, sum_type, d.type)) {
        return ::testing::AssertionFailure()
               << "element (" << row << ", " << col << ") of " << d.rows << " x " << d.cols << " x " << k << " is "
               << actual[row * d.cols + col] << ", not " << exact;
      }
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace gemmserve::testing
