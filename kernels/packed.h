// The layout in which kernels read an operand.
//
// An operand is `rows` vectors of `depth` elements: the rows of A, or the columns of B. Depth is cut into blocks of
// 128 bytes, the last one filled up with zeros, and the operand is stored as [block][row][128 bytes]. Within those 128
// bytes, 16-byte chunk c of row r lies at position c ^ (r % 8), which is the swizzle that wgmma and ldmatrix want in
// shared memory. So any tile is one contiguous run, which is loaded without a descriptor.
//
// f32 is stored as two planes of f16, [block][plane][row][128 bytes], followed by an int32 exponent e for each row:
//   x = (high + low / 2^11) * 2^e
// A row that this cannot hold to 22 bits in every element has the exponent kFullRange. Its planes hold the upper and
// lower halves of its f32 bits, and whatever depends on it is computed with FFMA.
#pragma once

#include <cstdint>

#include "tensor/matrix.h"

namespace gemmserve::kernels {

inline constexpr int kBlockBytes = 128;
inline constexpr int kChunkBytes = 16;
inline constexpr int kBlockChunks = kBlockBytes / kChunkBytes;

inline constexpr float kLowPlaneScale = 2048;
inline constexpr int kFullRange = 1 << 20;

constexpr int Planes(DType type) { return type == DType::kF32 ? 2 : 1; }

// Elements of depth in one block.
constexpr int BlockDepth(DType type) { return type == DType::kF64 ? 16 : 64; }

constexpr int SwizzledOffset(int row, int chunk) { return (chunk ^ (row & 7)) * kChunkBytes; }

struct PackedLayout {
  DType type;
  int rows;
  int depth;

  constexpr int blocks() const { return CeilDiv(depth, BlockDepth(type)); }
  constexpr int64_t plane_bytes() const { return int64_t{rows} * kBlockBytes; }
  constexpr int64_t RowOffset(int block, int row) const {
    return int64_t{block} * Planes(type) * plane_bytes() + int64_t{row} * kBlockBytes;
  }
  constexpr int64_t exponents_offset() const { return RowOffset(blocks(), 0); }
  constexpr int64_t bytes() const {
    return RoundUp(exponents_offset() + (type == DType::kF32 ? int64_t{rows} * 4 : 0), kBlockBytes);
  }
};

}  // namespace gemmserve::kernels
