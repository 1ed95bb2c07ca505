// cp.async from global memory into a stage. A loader is one thread's share, and moves on by a plane with each Fetch.
#pragma once

#include <cute/arch/util.hpp>

#include "kernels/device_math.cuh"

namespace gemmserve::kernels::sm80 {

// Copies the first `bytes` of a chunk and fills the rest with zeros. CuTe's atom copies all or nothing.
__device__ __forceinline__ void CopyChunk(std::byte* to, const std::byte* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(cute::cast_smem_ptr_to_uint(to)), "l"(from), "r"(bytes));
}

__device__ __forceinline__ int ChunkBytesOf(int64_t bytes_left) {
  return static_cast<int>(max(int64_t{0}, min(int64_t{kChunkBytes}, bytes_left)));
}

// Makes a swizzled tile of kRows rows from a packed operand, or from aligned rows. Rows that do not exist stay as they
// are in shared memory, and reach only results that nobody stores.
template <int kRows, int kThreads>
class TileLoader {
 public:
  __device__ __forceinline__ TileLoader(const std::byte* packed, PackedLayout layout, int block, int row, int rows)
      : from_(packed + layout.RowOffset(block, row + Row()) + SwizzledOffset(Row(), Chunk())),
        pass_bytes_(kPassRows * kBlockBytes),
        plane_bytes_(layout.plane_bytes()),
        bytes_left_(INT64_MAX),
        rows_(rows - Row()) {}

  __device__ __forceinline__ TileLoader(const Task& task, const Tile& tile, DType type)
      : TileLoader(task.packed_a, {type, task.m, task.k}, tile.first_block, tile.row, tile.rows) {
    if (task.packed_a != nullptr) return;
    const int64_t pitch = task.a.row_stride * SizeOf(type);
    const int64_t offset = int64_t{tile.first_block} * kBlockBytes + Chunk() * kChunkBytes;
    from_ = task.a.data + (tile.row + Row()) * pitch + offset;
    pass_bytes_ = kPassRows * pitch;
    plane_bytes_ = kBlockBytes;
    bytes_left_ = task.k * SizeOf(type) - offset;
  }

  // Fetches part `part` of `parts` of the plane.
  __device__ __forceinline__ void Fetch(std::byte* tile, int part = 0, int parts = 1) {
    const int bytes = ChunkBytesOf(bytes_left_);
    std::byte* to = tile + Row() * kBlockBytes + SwizzledOffset(Row(), Chunk());
#pragma unroll
    for (int pass = 0; pass < CeilDiv(kRows, kPassRows); ++pass) {
      if (pass % parts == part && pass * kPassRows < rows_) {
        CopyChunk(to + pass * kPassRows * kBlockBytes, from_ + pass * pass_bytes_, bytes);
      }
    }
    if (part != parts - 1) return;
    from_ += plane_bytes_;
    bytes_left_ -= kBlockBytes;
  }

  template <typename Math>
  __device__ __forceinline__ void LoadFragment(const std::byte* tile, int row, int step, typename Math::A& a) const {
    Math::LoadA(tile + row * kBlockBytes, step, a);
  }

 private:
  static constexpr int kPassRows = kThreads / kBlockChunks;
  static __device__ __forceinline__ int Row() { return threadIdx.x / kBlockChunks; }
  static __device__ __forceinline__ int Chunk() { return threadIdx.x % kBlockChunks; }

  const std::byte* from_;
  int64_t pass_bytes_;
  int64_t plane_bytes_;
  int64_t bytes_left_;
  int rows_;
};

// Reads a 16-bit A in either order and at any alignment. Each line (a row, or a column if A is column-major) is copied
// as the aligned chunks that cover it, and fragments are gathered from there element by element. Lines 8 apart are
// misaligned alike, so a thread needs only two base offsets.
template <int kRows, int kThreads>
class AnyLayoutLoader {
 public:
  __device__ __forceinline__ AnyLayoutLoader(const Task& task, const Tile& tile, DType)
      : row_major_(task.a.row_major),
        from_(reinterpret_cast<const std::byte*>(task.a.At<uint16_t>(tile.row, int64_t{tile.first_block} * kDepth))),
        pitch_(2 * (row_major_ ? task.a.row_stride : task.a.col_stride)),
        rows_(tile.rows),
        depth_left_(task.k - tile.first_block * kDepth) {
    const int row = threadIdx.x % 32 / 4;
    const int k = threadIdx.x % 4 * 2;
    if (row_major_) {
      even_ = row * kRowBytes + Misalignment(row) + 2 * k;
      odd_ = even_ + 2;
    } else {
      even_ = k * kColumnBytes + Misalignment(k) + 2 * row;
      odd_ = (k + 1) * kColumnBytes + Misalignment(k + 1) + 2 * row;
    }
  }

  __device__ __forceinline__ void Fetch(std::byte* tile, int part = 0, int = 1) {
    if (part != 0) return;
    if (row_major_) {
      FetchLines<kRows, kRowBytes>(tile, rows_, rows_, 2 * min(depth_left_, kDepth));
      from_ += 2 * kDepth;
    } else {
      FetchLines<kDepth, kColumnBytes>(tile, kDepth, depth_left_, 2 * rows_);
      from_ += kDepth * pitch_;
    }
    depth_left_ -= kDepth;
  }

  template <typename Math>
  __device__ __forceinline__ void LoadFragment(const std::byte* tile, int row, int step, uint4& a) const {
    const int row_bytes = row_major_ ? kRowBytes : 2;
    const int depth_bytes = row_major_ ? 2 : kColumnBytes;
    auto pair = [&](int down, int deep) {
      const std::byte* at = tile + (row + down) * row_bytes + (16 * step + deep) * depth_bytes;
      return __byte_perm(*reinterpret_cast<const uint16_t*>(at + even_), *reinterpret_cast<const uint16_t*>(at + odd_),
                         0x5410);
    };
    a = {pair(0, 0), pair(8, 0), pair(0, 8), pair(8, 8)};
  }

 private:
  static constexpr int kDepth = 64;
  static constexpr int kRowBytes = kBlockBytes + kChunkBytes;
  static constexpr int kColumnBytes = 2 * kRows + kChunkBytes;

  __device__ __forceinline__ int Misalignment(int line) const {
    return (reinterpret_cast<uintptr_t>(from_) + line * pitch_) % kChunkBytes;
  }

  // Writes `lines` lines. The first `filled` get `bytes` bytes of A, and all the rest is zeros.
  template <int kLines, int kLineBytes>
  __device__ __forceinline__ void FetchLines(std::byte* tile, int lines, int filled, int bytes) const {
    constexpr int kChunks = kLineBytes / kChunkBytes;
#pragma unroll
    for (int pass = 0; pass < CeilDiv(kLines * kChunks, kThreads); ++pass) {
      const int index = pass * kThreads + threadIdx.x;
      const int line = index / kChunks;
      const int offset = index % kChunks * kChunkBytes - Misalignment(line);
      if (line < lines) {
        CopyChunk(tile + index * kChunkBytes, from_ + line * pitch_ + offset,
                  line < filled ? max(0, min(kChunkBytes, bytes - offset)) : 0);
      }
    }
  }

  bool row_major_;
  const std::byte* from_;
  int64_t pitch_;
  int rows_;
  int depth_left_;
  int even_;
  int odd_;
};

}  // namespace gemmserve::kernels::sm80
