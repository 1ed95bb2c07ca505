// Loads for the kernels that multiply on the CUDA cores, straight from A and from a plain B.
#pragma once

#include "kernels/finish.cuh"

namespace gemmserve::kernels {

// Elements k, k + kStep and so on of a vector, and zeros from k + left on. All loads are in flight together. The
// vector's elements are `stride` apart, unless it is kContiguous, which makes every offset a constant.
template <int kStep, bool kContiguous = false, typename T, int kCount>
__device__ __forceinline__ void Fetch(const T* vector, int64_t stride, int k, int left, T (&to)[kCount]) {
  const T* from = vector + (kContiguous ? k : stride * k);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    to[i] = i * kStep < left ? from[kContiguous ? i * kStep : 0] : T();
    if constexpr (!kContiguous) Advance(from, stride * kStep);
  }
}

// Each kLanes neighbouring lanes hold squares of values, a row of kRun in each. Swaps rows and columns.
template <int kLanes, int kRun>
__device__ __forceinline__ void TransposeAmongLanes(float (&values)[kLanes * kRun]) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    const bool upper = (threadIdx.x & distance) != 0;
#pragma unroll
    for (int i = 0; i < kLanes * kRun; ++i) {
      if ((i / kRun & distance) != 0) continue;
      float& low = values[i];
      float& high = values[i + distance * kRun];
      const float received = __shfl_xor_sync(kWholeWarp, upper ? low : high, distance);
      low = upper ? received : low;
      high = upper ? high : received;
    }
  }
}

// From kRows rows of A, one after another, rounded to the type of the product. Those after the first that A lacks
// repeat its last. For several rows that are not kContiguous, the whole warp must call it, with k counting its lanes:
// neighbours then load down A's columns, and trade what they got.
template <int kStep, bool kContiguous = false, int kRows = 1, int kCount>
__device__ __forceinline__ void FetchA(const Task& task, int row, int k, int left, float (&to)[kCount]) {
  constexpr int kEach = kCount / kRows;
  const int lane = threadIdx.x % kRows;
  WithElementType<float>(task.a.type, [&]<typename T>(T) {
    T loaded[kRows][kEach];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int down = kContiguous ? i : lane;
      const int along = kContiguous ? 0 : i - lane;
      const T* vector = task.a.template At<T>(kRows == 1 ? row : row + min(down, task.m - 1 - row), 0);
      Fetch<kStep, kContiguous>(vector, task.a.col_stride, k + along, left - along, loaded[i]);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) to[i] = loaded[i / kEach][i % kEach];
  });
  if constexpr (!kContiguous) TransposeAmongLanes<kRows, kEach>(to);
  if (task.a.type == task.type) return;
  WithElementType<float>(task.type, [&]<typename T>(T) {
#pragma unroll
    for (float& value : to) value = static_cast<T>(value);
  });
}

__device__ __forceinline__ void PrefetchA(const Task& task, int row, int k) {
  PrefetchToL2(task.a.data + (row * task.a.row_stride + k * task.a.col_stride) * SizeOf(task.a.type));
}

}  // namespace gemmserve::kernels
