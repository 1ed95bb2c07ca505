// Divides rows by their Euclidean lengths. They are scaled by a power of two first, so that no square overflows.
#include <limits>

#include "kernels/device_math.cuh"
#include "kernels/row_entries.h"

namespace gemmserve::kernels {
namespace {

// Combines a value of each of a row's threads, and gives the result to all of them.
template <typename Sum, typename Combine>
__device__ __forceinline__ Sum OverRow(Sum value, int team, Sum* of_warps, Combine combine) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  if (team == 32) return value;
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warps[0];
#pragma unroll
  for (int warp = 1; warp < NormalizeTask::kThreads / 32; ++warp) value = combine(value, of_warps[warp]);
  return value;
}

template <typename Sum, int kCapacity>
__global__ void __launch_bounds__(NormalizeTask::kThreads)
    Normalize(const __grid_constant__ Table<NormalizeTask, kCapacity> table) {
  __shared__ Sum of_warps[2][NormalizeTask::kThreads / 32];
  LetNextKernelStartIfSmall();
  int unit = blockIdx.x;
  const NormalizeTask& task = table.Find(unit);
  const int team = task.threads_per_row();
  const int64_t row = int64_t{unit} * (NormalizeTask::kThreads / team) + threadIdx.x / team;
  AwaitPreviousKernel();
  LetNextKernelStart();
  if (row >= task.m) return;
  const Sum* sums = task.sums.template At<Sum>(row, 0);
  auto for_each = [&](auto body) {
    constexpr int kInFlight = 8;
    for (unsigned first = threadIdx.x % team; first < task.n; first += kInFlight * team) {
      Sum values[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) values[i] = first + i * team < task.n ? sums[first + i * team] : 0;
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) body(first + i * team, values[i]);
    }
  };

  Sum largest = std::numeric_limits<Sum>::min();
  for_each([&](unsigned, Sum value) { largest = fmax(largest, fabs(value)); });
  largest = OverRow(largest, team, of_warps[0], [](Sum left, Sum right) { return fmax(left, right); });
  const Sum scale = isinf(largest) ? 1 : ldexp(Sum{1}, -ilogb(largest));
  Sum squares = 0;
  for_each([&](unsigned, Sum value) { squares = fma(value * scale, value * scale, squares); });
  squares = OverRow(squares, team, of_warps[1], [](Sum left, Sum right) { return left + right; });
  const Sum length = squares == 0 ? 1 : sqrt(squares);
  WithElementType<Sum>(task.d.type, [&]<typename T>(T) {
    for_each([&](unsigned col, Sum value) {
      if (col < task.n) *task.d.template At<T>(row, col) = static_cast<T>(value * scale / length);
    });
  });
}

}  // namespace

Entry NormalizeEntry(DType sum_type) {
  if (sum_type == DType::kF64) return EntryOf(Normalize<double, 1>, Normalize<double, kMaxGroup>);
  return EntryOf(Normalize<float, 1>, Normalize<float, kMaxGroup>);
}

}  // namespace gemmserve::kernels
