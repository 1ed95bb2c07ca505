// Reads A in either order and at any alignment, so that it need not be packed.
//
// Each line (a row, or a column if A is column-major) is copied as the aligned chunks that cover it, and fragments are
// gathered from there element by element. Lines 8 apart are misaligned alike, so a thread needs only two base offsets.
#pragma once

#include <cute/arch/util.hpp>

#include "kernels/sm80/tile_loader.cuh"
#include "kernels/split.cuh"

namespace gemmserve::kernels::sm80 {

// Has the interface of TiledA.
template <DType kType, typename Math, int kRows, int kThreads, int kDown>
class AnyLayoutA {
 public:
  __device__ __forceinline__ AnyLayoutA(const Task& task, const Tile& tile, int row)
      : row_major_(task.a.row_major), depth_left_(task.k - tile.first_block * kDepth), blocks_left_(tile.blocks) {
    const auto* start =
        reinterpret_cast<const std::byte*>(task.a.At<Element>(tile.row, int64_t{tile.first_block} * kDepth));
    const int64_t pitch = kSize * (row_major_ ? task.a.row_stride : task.a.col_stride);
    auto misalignment = [&](int line) {
      return static_cast<int>((reinterpret_cast<uintptr_t>(start) + line * pitch) % kChunkBytes);
    };
    block_bytes_ = kDepth * (row_major_ ? kSize : pitch);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int index = pass * kThreads + threadIdx.x;
      const int line = row_major_ ? index / (kRowBytes / kChunkBytes) : index / (kColumnBytes / kChunkBytes);
      const int offset = index * kChunkBytes - line * (row_major_ ? kRowBytes : kColumnBytes) - misalignment(line);
      Chunk& chunk = chunks_[pass];
      chunk.from = start + line * pitch + offset;
      chunk.most_bytes =
          row_major_ ? (line < tile.rows ? kChunkBytes : 0) : min(kChunkBytes, kSize * tile.rows - offset);
      chunk.before = row_major_ ? offset : line * kChunkBytes;
      if (Bytes(chunk, kDepth) <= 0) chunk.most_bytes = 0;
      if (Bytes(chunk, min(depth_left_, kDepth)) > 0) PrefetchToL2(chunk.from);
    }

    const int down = row + threadIdx.x % 32 / 4;
    const int deep = threadIdx.x % 4 * 2;
    even_ = row_major_ ? down * kRowBytes + misalignment(down) + kSize * deep
                       : deep * kColumnBytes + misalignment(deep) + kSize * down;
    odd_ = row_major_ ? even_ + kSize : (deep + 1) * kColumnBytes + misalignment(deep + 1) + kSize * down;
  }

  __device__ __forceinline__ void Fetch(std::byte* stage, int part = 0, int = 1) {
    if (part != 0 || blocks_left_-- <= 0) return;
    // Copying part of a chunk is slow. Far from the end of K, whatever else is in a chunk is in A too, and goes unused.
    if (depth_left_ >= kDepth + kChunkBytes) {
      ForEachChunk(stage, [&](std::byte* to, const Chunk& chunk) { CopyChunk(to, chunk.from, chunk.most_bytes > 0); });
    } else {
      ForEachChunk(stage, [&](std::byte* to, const Chunk& chunk) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :
                     : "r"(cute::cast_smem_ptr_to_uint(to)), "l"(chunk.from),
                       "r"(max(0, Bytes(chunk, min(depth_left_, kDepth)))));
      });
    }
    depth_left_ -= kDepth;
  }

  __device__ __forceinline__ void BeginBlock(const std::byte* stage, float2 (&scales)[kDown]) {
    // Constant strides make every address an immediate.
    Element values[kDown][2][kDepth / 4];
    if (row_major_) {
      Gather<kRowBytes, kSize>(stage, values);
    } else {
      Gather<kSize, kColumnBytes>(stage, values);
    }
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) {
      const Element(&of_row)[kDepth / 4] = values[i / 2][i % 2];
      unsigned (&pairs)[Planes(kType)][kDepth / 8] = pairs_[i / 2][i % 2];
      if constexpr (kType == DType::kF32) {
        Range range;
#pragma unroll
        for (const float value : of_row) range.Add(value);
        for (const int distance : {1, 2}) range.Exchange(distance);
        const float scale = (i % 2 == 0 ? scales[i / 2].x : scales[i / 2].y) = range.scale();
#pragma unroll
        for (int j = 0; j < kDepth / 8; ++j) Split(of_row[2 * j], of_row[2 * j + 1], scale, pairs[0][j], pairs[1][j]);
      } else {
#pragma unroll
        for (int j = 0; j < kDepth / 8; ++j) pairs[0][j] = __byte_perm(of_row[2 * j], of_row[2 * j + 1], 0x5410);
      }
    }
  }

  __device__ __forceinline__ void Load(const std::byte*, int plane, int index, int step, uint4& a) const {
    const auto& rows = pairs_[index];
    a = {rows[0][plane][2 * step], rows[1][plane][2 * step], rows[0][plane][2 * step + 1],
         rows[1][plane][2 * step + 1]};
  }

 private:
  using Element = std::conditional_t<kType == DType::kF32, float, uint16_t>;
  static constexpr int kSize = sizeof(Element);
  static constexpr int kDepth = BlockDepth(kType);
  static constexpr int kRowBytes = kSize * kDepth + kChunkBytes;
  static constexpr int kColumnBytes = kSize * kRows + kChunkBytes;
  static constexpr int kChunks = std::max(kRows * kRowBytes, kDepth* kColumnBytes) / kChunkBytes;
  static constexpr int kPasses = CeilDiv(kChunks, kThreads);

  struct Chunk {
    const std::byte* from;
    int most_bytes;
    int before;  // Where it lies along K, in the units of Bytes.
  };

  // How much of a chunk is within the first `depth` of a block. May be negative.
  __device__ __forceinline__ int Bytes(const Chunk& chunk, int depth) const {
    return min(chunk.most_bytes, depth * (row_major_ ? kSize : kChunkBytes) - chunk.before);
  }

  template <typename Copy>
  __device__ __forceinline__ void ForEachChunk(std::byte* stage, Copy copy) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int index = pass * kThreads + threadIdx.x;
      if ((pass + 1) * kThreads <= kChunks || index < kChunks) copy(stage + index * kChunkBytes, chunks_[pass]);
      chunks_[pass].from += block_bytes_;
    }
  }

  template <int kDownBytes, int kDeepBytes>
  __device__ __forceinline__ void Gather(const std::byte* stage, Element (&values)[kDown][2][kDepth / 4]) const {
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kDepth / 4; ++j) {
        values[i / 2][i % 2][j] = *reinterpret_cast<const Element*>(stage + (j % 2 == 0 ? even_ : odd_) +
                                                                    8 * i * kDownBytes + j / 2 * 8 * kDeepBytes);
      }
    }
  }

  bool row_major_;
  int depth_left_;
  int blocks_left_;
  int64_t block_bytes_;
  Chunk chunks_[kPasses];
  int even_;
  int odd_;
  unsigned pairs_[kDown][2][Planes(kType)][kDepth / 8];  // This block's fragments.
};

}  // namespace gemmserve::kernels::sm80
