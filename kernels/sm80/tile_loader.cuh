// cp.async from a packed operand, or from aligned rows, into the swizzled tiles of a stage.
#pragma once

#include <cute/arch/copy_sm80.hpp>

#include "kernels/device_math.cuh"

namespace gemmserve::kernels::sm80 {

// Copies a chunk, or fills it with zeros.
__device__ __forceinline__ void CopyChunk(std::byte* to, const std::byte* from, bool exists) {
  using Chunk = cute::uint128_t;
  cute::SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<Chunk>::copy(*reinterpret_cast<const Chunk*>(from),
                                                     *reinterpret_cast<Chunk*>(to), exists);
}

// One thread's share of kRows rows. It has no branches, so that its copies can be scheduled among the mma instructions.
template <DType kType, int kRows, int kThreads>
class TileLoader {
 public:
  __device__ __forceinline__ TileLoader(const std::byte* packed, PackedLayout layout, const Tile& tile, int row,
                                        int rows)
      : from_(packed + layout.RowOffset(tile.first_block, row + Row()) + SwizzledOffset(row + Row(), Chunk())),
        pass_bytes_(kPassRows * kBlockBytes),
        plane_bytes_(layout.plane_bytes()),
        blocks_left_(tile.blocks),
        rows_(rows - Row()) {}

  // For A, whose K is whole chunks unless it is packed.
  __device__ __forceinline__ TileLoader(const Task& task, const Tile& tile)
      : TileLoader(task.packed_a, {kType, task.m, task.k}, tile, tile.row, tile.rows) {
    if (kType == DType::kF32 || task.packed_a != nullptr) return;
    const int64_t pitch = task.a.row_stride * SizeOf(kType);
    const int64_t offset = int64_t{tile.first_block} * kBlockBytes + Chunk() * kChunkBytes;
    from_ = task.a.data + (tile.row + Row()) * pitch + offset;
    pass_bytes_ = kPassRows * pitch;
    plane_bytes_ = kBlockBytes;
    if (offset + int64_t{tile.blocks - 1} * kBlockBytes >= task.k * SizeOf(kType)) --blocks_left_;
  }

  // Fetches part `part` of `parts` of the next block. What does not exist becomes zeros.
  __device__ __forceinline__ void Fetch(std::byte* planes, int part = 0, int parts = 1) {
    const int rows = blocks_left_ > 0 ? rows_ : 0;
    std::byte* to = planes + Row() * kBlockBytes + SwizzledOffset(Row(), Chunk());
#pragma unroll
    for (int i = 0; i < Planes(kType) * kPasses; ++i) {
      const int plane = i / kPasses;
      const int pass = i % kPasses;
      if (i % parts != part || (kRows < kPassRows && Row() >= kRows)) continue;
      CopyChunk(to + (plane * kRows + pass * kPassRows) * kBlockBytes,
                from_ + plane * plane_bytes_ + pass * pass_bytes_, pass * kPassRows < rows);
    }
    if (part != parts - 1) return;
    from_ += Planes(kType) * plane_bytes_;
    --blocks_left_;
  }

 private:
  static constexpr int kPassRows = kThreads / kBlockChunks;
  static constexpr int kPasses = CeilDiv(kRows, kPassRows);
  static __device__ __forceinline__ int Row() { return threadIdx.x / kBlockChunks; }
  static __device__ __forceinline__ int Chunk() { return threadIdx.x % kBlockChunks; }

  const std::byte* from_;
  int64_t pass_bytes_;
  int64_t plane_bytes_;
  int blocks_left_;
  int rows_;
};

// A's side of the kernel, for the kDown fragments of a warp whose rows start at `row` within the tile.
template <DType kType, typename Math, int kRows, int kThreads, int kDown>
class TiledA : public TileLoader<kType, kRows, kThreads> {
 public:
  __device__ __forceinline__ TiledA(const Task& task, const Tile& tile, int row)
      : TileLoader<kType, kRows, kThreads>(task, tile), task_(task), tile_(tile), row_(row), block_(tile.first_block) {}

  // Called when a block's stage has arrived. For f32, gives the scales of each fragment's upper and lower row.
  __device__ __forceinline__ void BeginBlock(const std::byte*, float2 (&scales)[kDown]) {
    if constexpr (kType == DType::kF32) {
      const int block = min(block_++, task_.blocks - 1);
      auto scale = [&](int row) {
        row = tile_.row + min(row_ + row + static_cast<int>(threadIdx.x) % 32 / 4, tile_.rows - 1);
        return *reinterpret_cast<const float*>(task_.packed_a +
                                               PackedLayout{kType, task_.m, task_.k}.ScaleOffset(block, row));
      };
#pragma unroll
      for (int i = 0; i < kDown; ++i) scales[i] = {scale(16 * i), scale(16 * i + 8)};
    }
  }

  __device__ __forceinline__ void Load(const std::byte* stage, int plane, int index, int step, Math::A& a) const {
    Math::LoadA(stage + (plane * kRows + row_ + 16 * index) * kBlockBytes, step, a);
  }

 private:
  const Task& task_;
  const Tile& tile_;
  int row_;
  int block_;
};

}  // namespace gemmserve::kernels::sm80
