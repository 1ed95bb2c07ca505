// The layout in which kernels read an operand.
//
// An operand is `rows` vectors of `depth` elements: the rows of A, or the columns of B. Depth is cut into blocks of
// 128 bytes, the last one filled up with zeros, and the operand is stored as [block][row][128 bytes]. Within those 128
// bytes, 16-byte chunk c of row r lies at position c ^ (r % 8), which is the swizzle that wgmma and ldmatrix want in
// shared memory. So any tile is one contiguous run, which is loaded without a descriptor.
//
// f32 is stored as two planes of f16, [block][plane][row][128 bytes], and powers of two:
//   x = (high + low / 2^12) * scale
// The planes of B are followed by a ColumnScale for each column. Those of A are followed by a scale for each row of
// each block, so that A is packed in one pass. A scale of NaN marks values that the planes cannot hold to 22 bits. It
// makes NaN of the sums that depend on them, and those are computed again with FFMA. The planes of such a column of B
// hold the upper and lower halves of its f32 bits.
//
// A B that is only a few elements deep or wide would waste the tensor cores. Unless it is f64 it is plain instead: an
// f32 matrix of its values, rounded to its type, row-major if it is shallow and column-major if it is narrow. So one
// column of a SumType is always an ordinary array, as a bias must be.
#pragma once

#include <cstdint>

#include "tensor/matrix.h"

namespace gemmserve::kernels {

inline constexpr int kBlockBytes = 128;
inline constexpr int kChunkBytes = 16;
inline constexpr int kBlockChunks = kBlockBytes / kChunkBytes;

// A top-k first ranks groups of this many neighbouring columns.
inline constexpr int kGroupCols = 16;

inline constexpr float kLowPlaneScale = 4096;

// Among millions of weights, one is likely to be far smaller than the rest of its column. Keeping it aside spares that
// column the FFMA path.
struct alignas(16) ColumnScale {
  float scale;
  int outlier_depth;  // -1 if there is none. The planes have 0 there.
  float outlier;
};

constexpr int Planes(DType type) { return type == DType::kF32 ? 2 : 1; }

// Elements of depth in one block.
constexpr int BlockDepth(DType type) { return type == DType::kF64 ? 16 : 64; }

constexpr int SwizzledOffset(int row, int chunk) { return (chunk ^ (row & 7)) * kChunkBytes; }

enum class Form : uint8_t { kTiled, kShallow, kNarrow };

// Sums of f32 this short would also show the last bits that two f16 planes lose.
inline constexpr int kMostShallowDepth = 32;

struct PackedLayout {
  DType type;
  int rows;
  int depth;

  // Of B.
  constexpr Form form() const {
    if (type == DType::kF64) return Form::kTiled;
    // A wide 16-bit result leaves faster than the CUDA cores can sum more than 8 products for each element.
    const int shallow = type == DType::kF32 ? kMostShallowDepth : rows <= 1024 ? 16 : 8;
    if (depth <= shallow) return Form::kShallow;
    return rows <= (type == DType::kF32 ? 8 : 1) ? Form::kNarrow : Form::kTiled;
  }

  constexpr int blocks() const { return CeilDiv(depth, BlockDepth(type)); }
  constexpr int64_t plane_bytes() const { return int64_t{rows} * kBlockBytes; }
  constexpr int64_t RowOffset(int block, int row) const {
    return int64_t{block} * Planes(type) * plane_bytes() + int64_t{row} * kBlockBytes;
  }
  constexpr int64_t scales_offset() const { return RowOffset(blocks(), 0); }
  // Of A. Each block's scales start on a chunk.
  constexpr int64_t ScaleOffset(int block, int row) const {
    return scales_offset() + (block * RoundUp(int64_t{rows}, 4) + row) * int64_t{sizeof(float)};
  }

  constexpr int64_t bytes_as_a() const {
    return RoundUp(ScaleOffset(type == DType::kF32 ? blocks() : 0, 0), kBlockBytes);
  }
  constexpr int64_t bytes() const {
    if (form() != Form::kTiled) return RoundUp(int64_t{sizeof(float)} * rows * depth, kBlockBytes);
    return RoundUp(scales_offset() + (type == DType::kF32 ? rows * int64_t{sizeof(ColumnScale)} : 0), kBlockBytes);
  }
};

}  // namespace gemmserve::kernels
