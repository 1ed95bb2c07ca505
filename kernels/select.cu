// The k largest scores of a row, in one pass over it, or three for a large k.
//
// Scores that beat a threshold go to a buffer. When that is full it is sorted and cut to k, and the last of those is
// the new threshold, which soon lets almost nothing through.
#include <limits>

#include "kernels/device_math.cuh"
#include "kernels/row_entries.h"

namespace gemmserve::kernels {
namespace {

// A score and its column as one integer, which is larger if it comes first. No two are equal, and none is 0.
template <typename Sum>
struct Ranking {
  using Bits = std::conditional_t<std::is_same_v<Sum, float>, uint32_t, uint64_t>;
  using Rank = std::conditional_t<std::is_same_v<Sum, float>, uint64_t, __uint128_t>;
  static constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);

  static __device__ __forceinline__ Rank Of(Sum score, unsigned col) {
    const Bits bits = std::bit_cast<Bits>(score + 0);  // -0 becomes 0.
    const Bits ordered = isnan(score) ? 0 : (bits & kSign) != 0 ? ~bits : bits | kSign;
    return Rank{ordered} << 32 | ~col;
  }
  static __device__ __forceinline__ Sum Score(Rank rank) {
    const auto ordered = static_cast<Bits>(rank >> 32);
    return std::bit_cast<Sum>((ordered & kSign) != 0 ? ordered ^ kSign : ~ordered);
  }
  static __device__ __forceinline__ unsigned Column(Rank rank) { return ~static_cast<unsigned>(rank); }
};

// A bitonic sort, largest first, by the whole thread block. `count` is a power of two.
template <typename Rank>
__device__ __forceinline__ void Sort(Rank* ranks, int count) {
  for (int size = 2; size <= count; size *= 2) {
    for (int distance = size / 2; distance > 0; distance /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < count / 2; pair += SelectTask::kThreads) {
        const int low = 2 * pair - (pair & (distance - 1));
        const Rank first = ranks[low];
        const Rank second = ranks[low + distance];
        if ((first < second) != ((low & size) == 0)) continue;
        ranks[low] = second;
        ranks[low + distance] = first;
      }
    }
  }
  __syncthreads();
}

// A rank below those of the k largest of `scores`, and of few others. The whole thread block finds its leading digits,
// each from a histogram.
template <typename Sum>
__device__ __forceinline__ Ranking<Sum>::Rank ThresholdByDigits(const Sum* scores, int count, int k) {
  using Rank = Ranking<Sum>::Rank;
  constexpr int kDigitBits = 11;
  constexpr int kLaneDigits = (1 << kDigitBits) / 32;
  constexpr int kRankBits = 8 * sizeof(typename Ranking<Sum>::Bits) + 32;
  __shared__ int counts[1 << kDigitBits];
  __shared__ int2 found;  // The digit, and how many scores have a larger one.
  unsigned leading = 0;
#pragma unroll 1
  for (int shift = kDigitBits; shift >= 0; shift -= kDigitBits) {
    for (int i = threadIdx.x; i < 1 << kDigitBits; i += SelectTask::kThreads) counts[i] = 0;
    __syncthreads();
    constexpr int kAtOnce = 8;
    for (unsigned first = threadIdx.x; first < count; first += kAtOnce * SelectTask::kThreads) {
      Sum values[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) values[i] = scores[umin(first + i * SelectTask::kThreads, count - 1)];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const auto top = static_cast<unsigned>(Ranking<Sum>::Of(values[i], 0) >> (kRankBits - 2 * kDigitBits));
        const unsigned digit = (top - leading) >> shift;
        if (first + i * SelectTask::kThreads < count && digit < 1 << kDigitBits) atomicAdd(&counts[digit], 1);
      }
    }
    __syncthreads();
    if (const int lane = threadIdx.x; lane < 32) {
      int own = 0;
      for (int i = 0; i < kLaneDigits; ++i) own += counts[lane * kLaneDigits + (i + lane) % kLaneDigits];
      int above = 0;
      for (int other = 1; other < 32; ++other) above += __shfl_sync(kWholeWarp, own, other) * (other > lane ? 1 : 0);
      if (above < k && above + own >= k) {
        int digit = (lane + 1) * kLaneDigits - 1;
        while (above + counts[digit] < k) above += counts[digit--];
        found = {digit, above};
      }
    }
    __syncthreads();
    leading += found.x << shift;
    k -= found.y;
  }
  return leading == 0 ? 0 : (Rank{leading} << (kRankBits - 2 * kDigitBits)) - 1;
}

template <typename Sum, int kCapacity>
__global__ void __launch_bounds__(SelectTask::kThreads, 2)
    Select(const __grid_constant__ Table<SelectTask, kCapacity> table) {
  using Rank = Ranking<Sum>::Rank;
  constexpr int kThreads = SelectTask::kThreads;
  constexpr int kAtOnce = 64 / sizeof(Sum);
  extern __shared__ __align__(1024) std::byte shared[];
  __shared__ int filled;
  LetNextKernelStartIfSmall();
  int row = blockIdx.x;
  const SelectTask& task = table.Find(row);
  const Sum* scores = task.scores.template At<Sum>(row, 0);
  Rank* ranks =
      reinterpret_cast<Rank*>(task.spill != nullptr ? task.spill + sizeof(Rank) * row * task.capacity : shared);
  if (threadIdx.x == 0) filled = 0;
  __syncthreads();
  AwaitPreviousKernel();
  LetNextKernelStart();

  // A first threshold saves the sorts that would otherwise find one. For a small k, the best of a few scores of each
  // thread give it.
  Rank threshold = 0;
  if (task.groups == nullptr && task.k <= kThreads / 2 && task.count >= kAtOnce * kThreads) {
    Sum best = scores[threadIdx.x];
#pragma unroll
    for (int i = 1; i < kAtOnce; ++i) best = fmax(best, scores[threadIdx.x + i * kThreads]);
    ranks[threadIdx.x] = Ranking<Sum>::Of(best, ~0U);
    Sort(ranks, kThreads);
    threshold = ranks[task.k - 1];
    __syncthreads();
  } else if (task.groups == nullptr && task.k > kThreads / 2 && task.count > task.k) {
    threshold = ThresholdByDigits(scores, task.count, task.k);
  }
  // Whether the score is dealt with, which it is not if the buffer is full.
  auto offer = [&](unsigned position) {
    unsigned col = position;
    if (task.groups != nullptr)
      col = task.groups[int64_t{row} * task.k + col / kGroupCols] * kGroupCols + col % kGroupCols;
    if (col >= task.n) return true;
    const Rank rank = Ranking<Sum>::Of(scores[position], col);
    if (rank <= threshold) return true;
    const int slot = atomicAdd(&filled, 1);
    if (slot < task.capacity) ranks[slot] = rank;
    return slot < task.capacity;
  };
  for (unsigned base = 0; base < task.count; base += kAtOnce * kThreads) {
    const unsigned first = base + threadIdx.x;
    const Sum least = Ranking<Sum>::Score(threshold);  // At first NaN, which no score is below.
    const int left = static_cast<int>(task.count - first);
    Sum values[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) values[i] = i * kThreads < left ? (scores + first)[i * kThreads] : 0;
    unsigned pending = 0;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) pending |= i * kThreads < left && !(values[i] < least) ? 1U << i : 0;
    while (true) {
      while (pending != 0 && offer(first + (__ffs(pending) - 1) * kThreads)) pending &= pending - 1;
      if (__syncthreads_or(pending) == 0) break;
      if (threadIdx.x == 0) filled = task.k;
      Sort(ranks, task.capacity);
      threshold = ranks[task.k - 1];
    }
  }

  const int count = 1 << (32 - __clz(filled - 1));
  for (int i = filled + threadIdx.x; i < count; i += kThreads) ranks[i] = 0;
  Sort(ranks, count);
  for (int i = threadIdx.x; i < task.k; i += kThreads) {
    task.indices[int64_t{row} * task.k + i] = Ranking<Sum>::Column(ranks[i]);
    if (task.d.data == nullptr) continue;
    WithElementType<Sum>(task.d.type, [&]<typename T>(T) {
      *task.d.template At<T>(row, i) = static_cast<T>(Ranking<Sum>::Score(ranks[i]));
    });
  }
}

}  // namespace

Entry SelectEntry(DType sum_type) {
  if (sum_type == DType::kF64) return EntryOf(Select<double, 1>, Select<double, kMaxGroup>);
  return EntryOf(Select<float, 1>, Select<float, kMaxGroup>);
}

}  // namespace gemmserve::kernels
