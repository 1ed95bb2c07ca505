// Brings an operand of any type, order and alignment into the layout of packed.h.
#include "kernels/device_math.cuh"
#include "kernels/entries.h"

namespace gemmserve::kernels {
namespace {

// f16 is normal down to 2^-14, and a row's largest element is scaled to at least 2^14.
constexpr int kTopExponent = 14;
constexpr int kWidestRange = 28;
// Keeps 2^e a normal float.
constexpr int kLeastExponent = -100;

template <typename T, int kCount>
struct alignas(kChunkBytes) Vector {
  T values[kCount];
};

// The elements of one chunk, with zeros past the end of the row.
template <typename T, int kCount>
__device__ __forceinline__ Vector<T, kCount> LoadChunk(const PackTask& task, int row, int chunk) {
  const int64_t first = int64_t{chunk} * kCount;
  const T* from = task.source.At<T>(row, first);
  if (sizeof(T) * kCount >= kChunkBytes && task.source.row_major && first + kCount <= task.depth &&
      reinterpret_cast<uintptr_t>(from) % kChunkBytes == 0) {
    return *reinterpret_cast<const Vector<T, kCount>*>(from);
  }
  Vector<T, kCount> loaded;
#pragma unroll
  for (int i = 0; i < kCount; ++i) loaded.values[i] = first + i < task.depth ? from[i * task.source.col_stride] : T();
  return loaded;
}

// A thread's chunks of one row. Neighbouring threads follow the contiguous direction of the source.
struct Share {
  int slot;  // The row's number within the thread block.
  int row;
  int first;
  int end;
  int step;

  // Calls `body(chunk, elements)`, with several loads in flight.
  template <typename T, int kCount, typename Body>
  __device__ __forceinline__ void ForEachChunk(const PackTask& task, Body body) const {
    constexpr int kInFlight = 4;
    for (int base = first; base < end; base += kInFlight * step) {
      Vector<T, kCount> loaded[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (base + i * step < end) loaded[i] = LoadChunk<T, kCount>(task, row, base + i * step);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (base + i * step < end) body(base + i * step, loaded[i]);
      }
    }
  }
};

// The exponent by which an f32 row is scaled, or kFullRange.
template <typename T>
__device__ __forceinline__ int RowExponent(const PackTask& task, const Share& share) {
  // Magnitudes as bits. Subtracting 1 from the smallest sends zeros to the far end.
  __shared__ unsigned largest[32];
  __shared__ unsigned smallest[32];
  if (threadIdx.x < 32) {
    largest[threadIdx.x] = 0;
    smallest[threadIdx.x] = ~0U;
  }
  __syncthreads();
  unsigned high = 0;
  unsigned low = ~0U;
  share.ForEachChunk<T, 8>(task, [&](int, const Vector<T, 8>& chunk) {
#pragma unroll
    for (const T value : chunk.values) {
      const unsigned magnitude = __float_as_uint(static_cast<float>(value)) & 0x7fffffff;
      high = max(high, magnitude);
      low = min(low, magnitude - 1);
    }
  });
  const unsigned peers = __match_any_sync(kWholeWarp, share.slot);
  high = __reduce_max_sync(peers, high);
  low = __reduce_min_sync(peers, low);
  if (threadIdx.x % 32 == __ffs(peers) - 1) {
    atomicMax(&largest[share.slot], high);
    atomicMin(&smallest[share.slot], low);
  }
  __syncthreads();
  if (largest[share.slot] == 0) return 0;
  const int top = static_cast<int>(largest[share.slot] >> 23) - 127;
  const int bottom = static_cast<int>((smallest[share.slot] + 1) >> 23) - 127;
  const bool fits = top < 128 && top >= kLeastExponent && bottom > -127 && top - bottom <= kWidestRange;
  return fits ? top - kTopExponent : kFullRange;
}

template <DType kType, int kCapacity>
__global__ void __launch_bounds__(kHelperThreads) Pack(const __grid_constant__ Table<PackTask, kCapacity> table) {
  using Sum = std::conditional_t<kType == DType::kF64, double, float>;
  constexpr int kCount = BlockDepth(kType) / kBlockChunks;
  LetNextKernelStart();
  int unit = blockIdx.x;
  const PackTask& task = table.Find(unit);
  const PackedLayout layout{kType, task.rows, task.depth};

  const int thread = threadIdx.x;
  const int step = kHelperThreads / task.rows_per_unit;
  // Two threads side by side write a whole 32-byte sector.
  const int slot = task.source.row_major ? thread / step : thread / 2 % task.rows_per_unit;
  const int offset = task.source.row_major ? thread % step : thread / 2 / task.rows_per_unit * 2 + thread % 2;
  const int64_t row = int64_t{unit / task.units_per_row} * task.rows_per_unit + slot;
  const int start = unit % task.units_per_row * task.chunks_per_unit;
  const int end = row < task.rows ? start + min(task.chunks_per_unit, layout.blocks() * kBlockChunks - start) : 0;
  const Share share{slot, static_cast<int>(row), start + offset, end, step};
  auto destination = [&](int chunk) {
    return task.packed + layout.RowOffset(chunk / kBlockChunks, share.row) +
           SwizzledOffset(share.row, chunk % kBlockChunks);
  };

  AwaitPreviousKernel();
  WithElementType<Sum>(task.source.type, [&]<typename T>(T) {
    if constexpr (kType == DType::kF32) {
      const int exponent = task.full_range ? kFullRange : RowExponent<T>(task, share);
      if (offset == 0 && row < task.rows) reinterpret_cast<int*>(task.packed + layout.exponents_offset())[row] = exponent;
      const float scale = __uint_as_float((127U - exponent) << 23);
      share.ForEachChunk<T, kCount>(task, [&](int chunk, const Vector<T, kCount>& loaded) {
        Vector<__half, kCount> high;
        Vector<__half, kCount> low;
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          const float value = static_cast<float>(loaded.values[i]);
          if (exponent == kFullRange) {
            high.values[i] = __ushort_as_half(__float_as_uint(value) >> 16);
            low.values[i] = __ushort_as_half(__float_as_uint(value) & 0xffff);
          } else {
            high.values[i] = value * scale;
            low.values[i] = (value * scale - static_cast<float>(high.values[i])) * kLowPlaneScale;
          }
        }
        *reinterpret_cast<decltype(high)*>(destination(chunk)) = high;
        *reinterpret_cast<decltype(low)*>(destination(chunk) + layout.plane_bytes()) = low;
      });
    } else {
      using Half = std::conditional_t<kType == DType::kF16, __half, __nv_bfloat16>;
      using Element = std::conditional_t<kType == DType::kF64, double, Half>;
      share.ForEachChunk<T, kCount>(task, [&](int chunk, const Vector<T, kCount>& loaded) {
        Vector<Element, kCount> converted;
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          if constexpr (std::is_same_v<T, Element>) {
            converted.values[i] = loaded.values[i];
          } else {
            converted.values[i] = static_cast<Element>(static_cast<Sum>(loaded.values[i]));
          }
        }
        *reinterpret_cast<decltype(converted)*>(destination(chunk)) = converted;
      });
    }
  });
}

template <DType kType>
Entry EntryFor() {
  return EntryOf(Pack<kType, 1>, Pack<kType, kMaxGroup>);
}

__global__ void Empty() {}

}  // namespace

Entry PackEntry(DType type) {
  const Entry entries[] = {EntryFor<DType::kF16>(), EntryFor<DType::kBF16>(), EntryFor<DType::kF32>(),
                           EntryFor<DType::kF64>()};
  return entries[static_cast<int>(type)];
}

const void* EmptyKernel() { return reinterpret_cast<const void*>(Empty); }

}  // namespace gemmserve::kernels
