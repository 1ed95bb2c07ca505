// The element types that gemmserve multiplies. Usable from host and device code.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace gemmserve {

enum class DType : uint8_t { kF16, kBF16, kF32, kF64 };

inline constexpr std::array kDTypes = {DType::kF16, DType::kBF16, DType::kF32, DType::kF64};

constexpr int64_t SizeOf(DType type) {
  if (type == DType::kF64) return 8;
  return type == DType::kF32 ? 4 : 2;
}

constexpr std::string_view Name(DType type) {
  constexpr std::array<std::string_view, 4> kNames = {"f16", "bf16", "f32", "f64"};
  return kNames[static_cast<int>(type)];
}

// The narrowest type that holds every value of both.
constexpr DType Promote(DType a, DType b) {
  if (a == b) return a;
  return a == DType::kF64 || b == DType::kF64 ? DType::kF64 : DType::kF32;
}

// The type in which products of `type` are summed.
constexpr DType SumType(DType type) { return Promote(type, DType::kF32); }

}  // namespace gemmserve
