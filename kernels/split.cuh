// Turns f32 into the two f16 planes of packed.h. Every kernel that does so must get the same bits.
#pragma once

#include "kernels/device_math.cuh"

namespace gemmserve::kernels {

// The largest and the smallest magnitude, other than 0, of some values.
struct Range {
  // The largest value is scaled to 2^14 or more. The planes keep 22 bits of what is scaled to 2^-15 or more.
  static constexpr int kTopExponent = 14;
  static constexpr int kWidth = 29;
  // Sums of products that are scaled back on one side only stay normal.
  static constexpr int kMostExponent = 80;

  // As bits. The smallest has 1 subtracted, which sends zeros to the far end.
  unsigned largest = 0;
  unsigned smallest = ~0U;

  __device__ __forceinline__ void Add(float value) {
    const unsigned magnitude = __float_as_uint(value) & 0x7fffffff;
    largest = max(largest, magnitude);
    smallest = min(smallest, magnitude - 1);
  }

  // Takes in the range of the lane `distance` away.
  __device__ __forceinline__ void Exchange(int distance, unsigned lanes = kWholeWarp) {
    largest = max(largest, __shfl_xor_sync(lanes, largest, distance));
    smallest = min(smallest, __shfl_xor_sync(lanes, smallest, distance));
  }

  // The least magnitude that the planes hold.
  __device__ __forceinline__ float least() const { return __uint_as_float((largest & 0x7f800000) - (kWidth << 23)); }

  // NaN if the largest is out of bounds, whatever the smallest.
  __device__ __forceinline__ float scale_of_largest() const {
    if (largest == 0) return 1;
    const int top = static_cast<int>(largest >> 23) - 127;
    return abs(top) <= kMostExponent ? __uint_as_float((top - kTopExponent + 127) << 23) : NAN;
  }

  __device__ __forceinline__ float scale() const {
    return largest == 0 || __uint_as_float(smallest + 1) >= least() ? scale_of_largest() : NAN;
  }
};

// Adds one block's m16n8 fragments to their sums. `scales` are those of the lane's upper and lower row.
template <int kCount>
__device__ __forceinline__ void AddScaled(const float (&products)[kCount], float2 scales, float factor, float* sums) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) sums[i] = fmaf(products[i], (i % 4 < 2 ? scales.x : scales.y) * factor, sums[i]);
}

// The planes of two values, as pairs of f16.
__device__ __forceinline__ void Split(float first, float second, float scale, unsigned& high, unsigned& low) {
  const float inverse = __uint_as_float((254U << 23) - __float_as_uint(scale));
  const float2 scaled = {first * inverse, second * inverse};
  const __half2 rounded = __float22half2_rn(scaled);
  const float2 kept = __half22float2(rounded);
  high = BitsOf(rounded);
  low = BitsOf(__floats2half2_rn((scaled.x - kept.x) * kLowPlaneScale, (scaled.y - kept.y) * kLowPlaneScale));
}

}  // namespace gemmserve::kernels
