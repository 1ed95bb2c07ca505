#include "tensor/convert.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

namespace gemmserve {
namespace {

// The compiler's __bf16 calls a library for each element.
struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto all = std::bit_cast<uint32_t>(value);
    bits = std::isnan(value) ? 0x7fc0 : static_cast<uint16_t>((all + 0x7fff + (all >> 16 & 1)) >> 16);
  }
  explicit BFloat16(double value) : bits(std::bit_cast<uint16_t>(static_cast<__bf16>(value))) {}
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

template <typename Body>
void WithElementType(DType type, Body body) {
  if (type == DType::kF16) body(_Float16());
  if (type == DType::kBF16) body(BFloat16());
  if (type == DType::kF32) body(float());
  if (type == DType::kF64) body(double());
}

template <typename From, typename To>
void ConvertLine(const std::byte* from, int64_t from_stride, std::byte* to, int64_t count) {
  using Exact = std::conditional_t<std::is_same_v<From, To> || std::is_same_v<From, double>, From, float>;
  for (int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, from + i * from_stride * sizeof(From), sizeof value);
    const auto converted = static_cast<To>(static_cast<Exact>(value));
    std::memcpy(to + i * sizeof(To), &converted, sizeof converted);
  }
}

// `to` is row-major.
void ConvertRows(const ConstView& from, const View& to) {
  // A transposition goes in squares that stay in the cache.
  constexpr int64_t kSquare = 32;
  WithElementType(from.type, [&]<typename From>(From) {
    WithElementType(to.type, [&]<typename To>(To) {
      if (from.row_major()) {
        for (int64_t row = 0; row < to.rows; ++row) ConvertLine<From, To>(from.At(row, 0), 1, to.At(row, 0), to.cols);
        return;
      }
      for (int64_t top = 0; top < to.rows; top += kSquare) {
        for (int64_t col = 0; col < to.cols; col += kSquare) {
          for (int64_t row = top; row < std::min(top + kSquare, to.rows); ++row) {
            ConvertLine<From, To>(from.At(row, col), from.col_stride, to.At(row, col),
                                  std::min(kSquare, to.cols - col));
          }
        }
      }
    });
  });
}

// The same, with the instructions that convert f16.
[[gnu::target("avx2,f16c"), gnu::flatten]] void ConvertRowsWithF16c(const ConstView& from, const View& to) {
  ConvertRows(from, to);
}

}  // namespace

void ConvertMatrix(ConstView from, View to) {
  if (to.empty()) return;
  if (!to.row_major()) {
    from = from.Transposed();
    to = to.Transposed();
  }
  (__builtin_cpu_supports("avx2") ? ConvertRowsWithF16c : ConvertRows)(from, to);
}

}  // namespace gemmserve
