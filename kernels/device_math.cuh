// Small pieces that every kernel uses.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>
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

__device__ __forceinline__ unsigned BitsOf(__half2 pair) { return std::bit_cast<unsigned>(__half2_raw(pair)); }
__device__ __forceinline__ unsigned BitsOf(__nv_bfloat162 pair) {
  return std::bit_cast<unsigned>(__nv_bfloat162_raw(pair));
}

// Calls `body(T())` with the element type that `type` names. f64 only ever meets FP64 sums.
template <typename Sum, typename Body>
__device__ __forceinline__ void WithElementType(DType type, Body body) {
  if (type == DType::kF16) {
    body(__half());
  } else if (type == DType::kBF16) {
    body(__nv_bfloat16());
  } else if (std::is_same_v<Sum, double> && type == DType::kF64) {
    body(Sum());
  } else {
    body(0.0F);
  }
}

// Moves a pointer to global memory on. The compiler would otherwise work out each address from the first, at twice the
// cost.
template <typename T>
__device__ __forceinline__ void Advance(T*& pointer, int64_t step) {
  pointer += step;
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
}

// Calls `body` with `index`, which is below kEnd, as a constant, so that it can pick registers.
template <int kEnd, int kBegin = 0, typename Body>
__device__ __forceinline__ void WithConstant(int index, Body body) {
  constexpr int kMiddle = (kBegin + kEnd) / 2;
  if constexpr (kEnd - kBegin == 1) {
    body(std::integral_constant<int, kBegin>());
  } else if (index < kMiddle) {
    WithConstant<kMiddle, kBegin>(index, body);
  } else {
    WithConstant<kEnd, kMiddle>(index, body);
  }
}

// Kernels start before the one ahead of them in the stream has finished. Each must call this before it writes global
// memory or reads anything but packed weights.
__device__ __forceinline__ void AwaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

// Safe before AwaitPreviousKernel, since the L2 sees that kernel's writes.
__device__ __forceinline__ void PrefetchToL2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

__device__ __forceinline__ void LetNextKernelStart() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// For a kernel's first line. If large grids queued up like this, their thread blocks would take whichever places came
// free, and crowd onto a few SMs.
__device__ __forceinline__ void LetNextKernelStartIfSmall() {
  if (gridDim.x <= 32) LetNextKernelStart();
}

// What `tile` has of the `rows` x `cols` that start at (row, col) within it.
__device__ __forceinline__ Tile PartOf(Tile tile, int row, int col, int rows, int cols) {
  tile.row += row;
  tile.col += col;
  tile.rows = min(tile.rows - row, rows);
  tile.cols = min(tile.cols - col, cols);
  return tile;
}

// As Task::TileAt, for a kernel that may also follow Task::groups, which the kernel before it writes.
template <bool kGathers>
__device__ __forceinline__ Tile TileOf(const Task& task, int unit, int rows, int cols) {
  if (!kGathers || task.groups == nullptr) return task.TileAt(unit, rows, cols);
  AwaitPreviousKernel();
  const int col = static_cast<int>(task.groups[unit]) * kGroupCols;
  return {.row = unit / task.tiles_across,
          .col = col,
          .rows = 1,
          .cols = min(+kGroupCols, task.n - col),
          .blocks = task.blocks,
          .shift = unit % task.tiles_across * kGroupCols - col};
}

template <typename Single, typename Grouped>
Entry EntryOf(Single* single, Grouped* grouped) {
  return {reinterpret_cast<const void*>(single), reinterpret_cast<const void*>(grouped)};
}

}  // namespace gemmserve::kernels
