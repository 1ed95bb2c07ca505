// Loads for the kernels that multiply on the CUDA cores, straight from A and from a plain B.
#pragma once

#include "kernels/finish.cuh"

namespace gemmserve::kernels {

// Elements k, k + kStep and so on of a vector whose elements are `stride` apart, and zeros from `end` on. All loads are
// in flight together.
template <int kStep, typename T, int kCount>
__device__ __forceinline__ void Fetch(const T* vector, unsigned stride, int k, int end, T (&to)[kCount]) {
  const T* first = vector + uint64_t{stride} * k;
  const int left = end - k;
#pragma unroll
  for (T& value : to) value = T();
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (i % 4 == 0 && i * kStep >= left) break;
    if (i * kStep < left) to[i] = Nth(first, stride, i * kStep);
  }
}

template <int kStep, int kCount>
__device__ __forceinline__ void FetchB(const Task& task, int col, int k, int end, float (&to)[kCount]) {
  Fetch<kStep>(reinterpret_cast<const float*>(task.packed_b) + col, task.n, k, end, to);
}

// Rounds to the type of the product.
template <int kStep, int kCount>
__device__ __forceinline__ void FetchA(const Task& task, int row, int k, int end, float (&to)[kCount]) {
  WithElementType<float>(task.a.type, [&]<typename T>(T) {
    T loaded[kCount];
    Fetch<kStep>(task.a.template At<T>(row, 0), task.a.col_stride, k, end, loaded);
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
