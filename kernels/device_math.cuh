// Small pieces that every kernel uses.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "kernels/task.h"

namespace gemmserve::kernels {

inline constexpr unsigned kWholeWarp = 0xffffffff;

// The thread's lane, which the compiler must read anew each time. It would otherwise work out an epilogue's addresses
// ahead of the main loop, and spill them.
__device__ __forceinline__ int FreshLane() {
  int lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  __builtin_assume(lane >= 0 && lane < 32);
  return lane;
}

// Calls `body(T())` with the element type that `type` names. f64 only ever meets FP64 sums.
template <typename Sum, typename Body>
__device__ __forceinline__ void WithElementType(DType type, Body body) {
  if (type == DType::kF16) {
    body(__half());
  } else if (type == DType::kBF16) {
    body(__nv_bfloat16());
  } else if (std::is_same_v<Sum, float> || type == DType::kF32) {
    body(float());
  } else if constexpr (std::is_same_v<Sum, double>) {
    body(double());
  }
}

// Kernels start before the one ahead of them in the stream has finished. Each must call this before it writes global
// memory or reads anything but packed weights.
__device__ __forceinline__ void AwaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

__device__ __forceinline__ void LetNextKernelStart() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

template <typename Single, typename Grouped>
Entry EntryOf(Single* single, Grouped* grouped) {
  return {reinterpret_cast<const void*>(single), reinterpret_cast<const void*>(grouped)};
}

}  // namespace gemmserve::kernels
