// A thread block's part in bringing an operand into the layout of packed.h, in global or in shared memory.
#pragma once

#include "kernels/entries.h"
#include "kernels/split.cuh"

namespace gemmserve::kernels {

template <typename T, int kCount>
struct alignas(kChunkBytes) Vector {
  T values[kCount];
};

// A thread's chunks of one row. Eight neighbouring lanes have the chunks of a block, so they write a whole line. If the
// source is column-major, the four rows of a warp and those of the other warps use up each line that is read.
template <DType kType, int kThreads = kHelperThreads>
class Share {
 public:
  static constexpr int kCount = BlockDepth(kType) / kBlockChunks;

  __device__ __forceinline__ Share(const PackTask& task, int unit)
      : task_(task), layout_{kType, task.rows, task.depth} {
    const int group = threadIdx.x / kBlockChunks;
    step_ = kThreads / task.rows_per_unit;
    const int groups_per_row = step_ / kBlockChunks;
    slot_ = task.source.row_major ? group / groups_per_row : group % task.rows_per_unit;
    const int block = task.source.row_major ? group % groups_per_row : group / task.rows_per_unit;
    const int64_t row = int64_t{unit / task.units_per_row} * task.rows_per_unit + slot_;
    const int start = unit % task.units_per_row * task.chunks_per_unit;
    row_ = static_cast<int>(row);
    first_ = start + block * kBlockChunks + threadIdx.x % kBlockChunks;
    end_ = row < task.rows ? start + min(task.chunks_per_unit, layout_.blocks() * kBlockChunks - start) : 0;
    if (int64_t{first_} * kCount < task.depth && first_ < end_) {
      PrefetchToL2(task.source.data +
                   (row * task.source.row_stride + int64_t{first_} * kCount * task.source.col_stride) *
                       SizeOf(task.source.type));
    }
  }

  __device__ __forceinline__ DType source_type() const { return task_.source.type; }
  // The row's number within the thread block.
  __device__ __forceinline__ int slot() const { return slot_; }
  __device__ __forceinline__ bool leads_row() const { return first_ == 0 && end_ > 0; }

  __device__ __forceinline__ uint4& Destination(int chunk, int plane = 0) const {
    return *reinterpret_cast<uint4*>(task_.packed + layout_.RowOffset(chunk / kBlockChunks, row_) +
                                     plane * layout_.plane_bytes() + SwizzledOffset(row_, chunk % kBlockChunks));
  }
  __device__ __forceinline__ float& BlockScale(int chunk) const {
    return *reinterpret_cast<float*>(task_.packed + layout_.ScaleOffset(chunk / kBlockChunks, row_));
  }
  __device__ __forceinline__ ColumnScale& Column() const {
    return reinterpret_cast<ColumnScale*>(task_.packed + layout_.scales_offset())[row_];
  }

  // Calls `body(chunk, elements)`, with zeros past the end of the row, and with several loads in flight.
  template <typename T, typename Body>
  __device__ __forceinline__ void ForEachChunk(Body body) const {
    constexpr int kInFlight = 1024 / kThreads;
    const int64_t stride = task_.source.col_stride;
    const T* row = task_.source.template At<T>(row_, 0);
    const bool whole = sizeof(T) * kCount >= kChunkBytes && stride == 1 && task_.depth % kCount == 0 &&
                       reinterpret_cast<uintptr_t>(row) % kChunkBytes == 0;
    for (int base = first_; base < end_; base += kInFlight * step_) {
      auto load_all = [&](auto load) {
        T loaded[kInFlight][kCount];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const int chunk = base + i * step_;
          load(row + int64_t{chunk} * kCount * stride, chunk < end_ ? task_.depth - chunk * kCount : 0, loaded[i]);
        }
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          if (base + i * step_ < end_) body(base + i * step_, loaded[i]);
        }
      };
      if (whole) {
        load_all([](const T* from, int count, T(&to)[kCount]) {
          const auto vector = count > 0 ? *reinterpret_cast<const Vector<T, kCount>*>(from) : Vector<T, kCount>();
#pragma unroll
          for (int i = 0; i < kCount; ++i) to[i] = vector.values[i];
        });
      } else {
        load_all([stride](const T* from, int count, T(&to)[kCount]) {
#pragma unroll
          for (int i = 0; i < kCount; ++i, from += stride) to[i] = i < count ? *from : T();
        });
      }
    }
  }

 private:
  const PackTask& task_;
  PackedLayout layout_;
  int slot_;
  int row_;
  int first_;
  int end_;
  int step_;
};

template <int kThreads, typename T>
__device__ __forceinline__ void StoreSplit(const Share<DType::kF32, kThreads>& share, int chunk, const T (&values)[8],
                                           float scale) {
  uint4 high;
  uint4 low;
  Split(values[0], values[1], scale, high.x, low.x);
  Split(values[2], values[3], scale, high.y, low.y);
  Split(values[4], values[5], scale, high.z, low.z);
  Split(values[6], values[7], scale, high.w, low.w);
  share.Destination(chunk, 0) = high;
  share.Destination(chunk, 1) = low;
}

// For any operand but f32 weights.
template <DType kType, int kThreads>
__device__ __forceinline__ void PackRows(const Share<kType, kThreads>& share) {
  using Sum = std::conditional_t<kType == DType::kF64, double, float>;
  constexpr int kCount = Share<kType>::kCount;
  WithElementType<Sum>(share.source_type(), [&]<typename T>(T) {
    share.template ForEachChunk<T>([&](int chunk, const T(&values)[kCount]) {
      if constexpr (kType == DType::kF32) {
        Range range;
#pragma unroll
        for (const T value : values) range.Add(value);
        for (const int distance : {1, 2, 4}) range.Exchange(distance, 0xffU << (threadIdx.x & 24));
        if (chunk % kBlockChunks == 0) share.BlockScale(chunk) = range.scale();
        StoreSplit(share, chunk, values, range.scale());
      } else {
        using Half = std::conditional_t<kType == DType::kF16, __half, __nv_bfloat16>;
        using Element = std::conditional_t<kType == DType::kF64, double, Half>;
        using Exact = std::conditional_t<std::is_same_v<T, Element>, T, Sum>;
        Vector<Element, kCount> converted;
#pragma unroll
        for (int i = 0; i < kCount; ++i) converted.values[i] = static_cast<Element>(static_cast<Exact>(values[i]));
        reinterpret_cast<decltype(converted)&>(share.Destination(chunk)) = converted;
      }
    });
  });
}

}  // namespace gemmserve::kernels
