// The fragments and mma.sync instructions of each type. A block of K takes kSteps instructions for each m16n8 result.
#pragma once

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/mma_sm80.hpp>

#include "kernels/device_math.cuh"

namespace gemmserve::kernels::sm80 {

// `tile` points to the fragment's first row in a swizzled tile of shared memory. That row is a multiple of 8.
template <DType kType>
struct HalfMath {
  using Sum = float;
  using A = uint4;
  using B = uint2;
  static constexpr int kSteps = 4;

  static __device__ __forceinline__ const cute::uint128_t& Chunk(const std::byte* tile, int row, int chunk) {
    return *reinterpret_cast<const cute::uint128_t*>(tile + row * kBlockBytes + SwizzledOffset(row, chunk));
  }

  static __device__ __forceinline__ void LoadA(const std::byte* tile, int step, A& a) {
    const int lane = threadIdx.x % 32;
    cute::SM75_U32x4_LDSM_N::copy(Chunk(tile, lane % 16, 2 * step + lane / 16), a.x, a.y, a.z, a.w);
  }

  template <int kCount>
  static __device__ __forceinline__ void LoadB(const std::byte* tile, int step, B (&b)[kCount]) {
    const int lane = threadIdx.x % 32;
    if constexpr (kCount == 1) {
      cute::SM75_U32x2_LDSM_N::copy(Chunk(tile, lane % 8, 2 * step + lane / 8 % 2), b[0].x, b[0].y);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; i += 2) {
        cute::SM75_U32x4_LDSM_N::copy(
            Chunk(tile + i * 8 * kBlockBytes, lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2), b[i].x, b[i].y,
            b[i + 1].x, b[i + 1].y);
      }
    }
  }

  static __device__ __forceinline__ void Mma(float* d, const A& a, const B& b) {
    using Atom = std::conditional_t<kType == DType::kBF16, cute::SM80_16x8x16_F32BF16BF16F32_TN,
                                    cute::SM80_16x8x16_F32F16F16F32_TN>;
    Atom::fma(d[0], d[1], d[2], d[3], a.x, a.y, a.z, a.w, b.x, b.y, d[0], d[1], d[2], d[3]);
  }
};

// K is visited in an order, the same for A and B, that keeps the loads free of bank conflicts.
struct Fp64Math {
  using Sum = double;
  struct A {
    double2 top;
    double2 bottom;
  };
  using B = double2;
  static constexpr int kSteps = 2;

  static __device__ __forceinline__ double2 Load(const std::byte* tile, int step) {
    const int lane = threadIdx.x % 32;
    auto load = [&](int chunk) {
      return *reinterpret_cast<const double*>(tile + lane / 4 * kBlockBytes + lane % 2 * 8 +
                                              SwizzledOffset(lane / 4, lane % 4 / 2 * 4 + chunk));
    };
    return {load(2 * step), load(2 * step + 1)};
  }

  static __device__ __forceinline__ void LoadA(const std::byte* tile, int step, A& a) {
    a = {Load(tile, step), Load(tile + 8 * kBlockBytes, step)};
  }

  template <int kCount>
  static __device__ __forceinline__ void LoadB(const std::byte* tile, int step, B (&b)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) b[i] = Load(tile + i * 8 * kBlockBytes, step);
  }

  static __device__ __forceinline__ void Mma(double* d, const A& a, const B& b) {
    using Atom = cute::SM80_8x8x4_F64F64F64F64_TN;
    Atom::fma(d[0], d[1], a.top.x, b.x, d[0], d[1]);
    Atom::fma(d[2], d[3], a.bottom.x, b.x, d[2], d[3]);
    Atom::fma(d[0], d[1], a.top.y, b.y, d[0], d[1]);
    Atom::fma(d[2], d[3], a.bottom.y, b.y, d[2], d[3]);
  }
};

template <DType kType>
using MathOf = std::conditional_t<kType == DType::kF64, Fp64Math, HalfMath<kType>>;

}  // namespace gemmserve::kernels::sm80
