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

// From a row of A, rounded to the type of the product.
template <int kStep, bool kContiguous = false, int kCount>
__device__ __forceinline__ void FetchA(const Task& task, int row, int k, int left, float (&to)[kCount]) {
  WithElementType<float>(task.a.type, [&]<typename T>(T) {
    T loaded[kCount];
    Fetch<kStep, kContiguous>(task.a.template At<T>(row, 0), task.a.col_stride, k, left, loaded);
#pragma unroll
    for (int i = 0; i < kCount; ++i) to[i] = loaded[i];
  });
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
