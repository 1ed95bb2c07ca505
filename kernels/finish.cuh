// From sums to D, one lane at a time: the arithmetic of the epilogue, and stores of any type, order and alignment.
#pragma once

#include "kernels/device_math.cuh"
#include "tensor/activation_math.h"

namespace gemmserve::kernels {

// Batch invariance needs every path to round exactly like this. The addend is fma(beta, c, bias).
template <typename Sum>
__device__ __forceinline__ Sum Finish(Sum sum, Sum alpha, Sum addend = 0) {
  return fma(alpha, sum, addend);
}

// Two values as a pair of 16-bit T.
template <typename T>
__device__ __forceinline__ unsigned PairOf(float first, float second) {
  return std::is_same_v<T, __half> ? BitsOf(__floats2half2_rn(first, second))
                                   : BitsOf(__floats2bfloat162_rn(first, second));
}

// A real loop keeps the code of the activations to kAtOnce copies. Registers have no index, so the values rotate.
template <int kAtOnce, typename Sum, int kCount>
__device__ __forceinline__ void ActivateAll(Activation activation, Sum (&values)[kCount]) {
  if (activation == Activation::kNone) return;
#pragma unroll 1
  for (int done = 0; done < kCount; done += kAtOnce) {
    Sum first[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) first[i] = values[i];
    WithActivation(activation, [&](auto activate) {
#pragma unroll
      for (Sum& value : first) value = activate(value);
    });
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      values[i] = i + kAtOnce < kCount ? values[(i + kAtOnce) % kCount] : first[i % kAtOnce];
  }
}

// A lane's elements of a tile: `count` of them, from (row, col) within it, in equal steps.
struct Run {
  int row;
  int col;
  unsigned row_step;
  unsigned col_step;
  int count;

  template <typename Byte>
  __device__ __forceinline__ unsigned StepIn(const Strided<Byte>& matrix) const {
    return row_step * static_cast<unsigned>(matrix.row_stride) + col_step * static_cast<unsigned>(matrix.col_stride);
  }
};

template <typename Sum, int kCount>
__device__ __forceinline__ void FinishRun(const Output& out, const Tile& at, const Run& run, Sum (&values)[kCount]) {
  const Sum alpha = out.alpha.As<Sum>();
  if (out.is_plain) {
#pragma unroll
    for (Sum& value : values) value = Finish(value, alpha);
    return;
  }
  const Sum* bias = reinterpret_cast<const Sum*>(out.bias) + at.col + run.col;
  const int biased = out.bias != nullptr ? run.count : 0;
  Sum addends[kCount] = {};
  if (out.c.data != nullptr) {
    WithElementType<Sum>(out.c.type, [&]<typename T>(T) {
      const T* c = out.c.template At<T>(int64_t{at.row} + run.row, int64_t{at.col} + run.col);
      const unsigned step = run.StepIn(out.c);
      T loaded[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i, Advance(c, step)) loaded[i] = i < run.count ? *c : T();
#pragma unroll
      for (int i = 0; i < kCount; ++i) addends[i] = static_cast<Sum>(loaded[i]);
    });
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i, Advance(bias, run.col_step)) {
    values[i] = Finish(values[i], alpha, fma(out.beta.As<Sum>(), addends[i], i < biased ? *bias : 0));
  }
  ActivateAll<std::is_same_v<Sum, float> ? std::min(kCount, 4) : 1>(out.activation, values);
}

// Finishes and writes a run. If the output takes group maxima, the run is one group.
template <typename Sum, int kCount>
__device__ __forceinline__ void StoreRun(const Task& task, const Tile& at, const Run& run, Sum (&values)[kCount]) {
  if (run.count <= 0) return;
  const Output& out = task.output;
  FinishRun(out, at, run, values);
  const int64_t row = int64_t{at.split} * task.m + at.row + run.row;
  const int col = at.col + run.col;
  if (kCount == kGroupCols && out.takes_maxima) {
    Sum largest = values[0];
#pragma unroll
    for (int i = 1; i < kCount; ++i) largest = i < run.count ? fmax(largest, values[i]) : largest;
    *out.d.template At<Sum>(row, static_cast<unsigned>(col) / kGroupCols) = largest;
    return;
  }
  const unsigned step = run.StepIn(out.d);
  WithElementType<Sum>(out.d.type, [&]<typename T>(T) {
    T* d = out.d.template At<T>(row, col + at.shift);
#pragma unroll
    for (int i = 0; i < kCount; ++i, Advance(d, step)) {
      const auto rounded = static_cast<T>(values[i]);
      if (i < run.count) *d = rounded;
    }
  });
}

}  // namespace gemmserve::kernels
