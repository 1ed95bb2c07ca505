// The tile shapes that are compiled. The planner chooses among them, and each kernel's file instantiates them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "kernels/packed.h"

namespace gemmserve::kernels {

// A warp's results leave through shared memory: in patches, or in two boxes for the TMA. The pitch spreads a column
// over the banks, and keeps every address a constant away from a lane's first.
inline constexpr int kPatchRows = 16;
inline constexpr int kPatchCols = 32;
inline constexpr int kPatchPitch = kPatchCols + 4;
constexpr int WarpStagingBytes(DType type) {
  return SizeOf(type) == 2 ? 4096 : kPatchRows * kPatchPitch * static_cast<int>(SizeOf(type));
}

// wgmma kernels are compiled for each width. Their height, depth of pipeline and cluster are run-time parameters.
inline constexpr std::array kWgmmaWidths = {16, 32, 64, 128, 192, 256};
inline constexpr int kWgmmaMaxStages = 16;
inline constexpr int kWgmmaBarrierBytes = 1024;  // Swizzled tiles, which follow, are aligned to this.

constexpr std::span<const int> WgmmaWidths(DType type) {
  if (type == DType::kF64) return {};
  return std::span<const int>(kWgmmaWidths).first(type == DType::kF32 ? 4 : kWgmmaWidths.size());
}

// One block of K in shared memory: for each plane a tile of A and one of B, and then the scales of an f32 A.
constexpr int WgmmaBlockBytes(DType type, int rows, int cols) {
  return Planes(type) * (rows + cols) * kBlockBytes + (type == DType::kF32 ? 1024 : 0);
}

constexpr bool WgmmaIsLight(DType type, int width) { return width <= 128 && type != DType::kF32; }

struct MmaTile {
  int rows;
  int cols;
  int warp_rows;
  int warp_cols;
  int stages;
  bool any_layout = false;  // Reads A in either order and at any alignment, so that it need not be packed.

  constexpr bool gathers() const { return rows == 16 && !any_layout; }  // Can follow Task::groups.
  constexpr int warps() const { return rows / warp_rows * (cols / warp_cols); }

  // A stage has the planes of A and then those of B. With any_layout it has A's lines as they are in memory instead,
  // each with room to start anywhere in its first chunk.
  constexpr int a_bytes(DType type) const {
    const int size = static_cast<int>(SizeOf(type));
    if (!any_layout) return Planes(type) * rows * kBlockBytes;
    return RoundUp(std::max(rows * (64 * size + kChunkBytes), 64 * (rows * size + kChunkBytes)), 1024);
  }
  constexpr int stage_bytes(DType type) const { return a_bytes(type) + Planes(type) * cols * kBlockBytes; }
  constexpr int shared_bytes(DType type) const {
    return std::max(stages * stage_bytes(type), warps() * WarpStagingBytes(type));
  }
};

inline constexpr std::array kMmaTiles16 = {
    MmaTile{128, 256, 64, 64, 3},      MmaTile{128, 128, 64, 64, 3},      MmaTile{64, 64, 32, 32, 4},
    MmaTile{16, 32, 16, 8, 8, true},   MmaTile{64, 16, 16, 16, 6, true},  MmaTile{64, 64, 16, 64, 4, true},
    MmaTile{16, 128, 16, 32, 4, true}, MmaTile{64, 128, 32, 64, 2, true}, MmaTile{16, 32, 16, 8, 6},
};
inline constexpr std::array kMmaTiles32 = {
    MmaTile{128, 64, 32, 32, 3},       MmaTile{64, 64, 32, 32, 3},     MmaTile{16, 32, 16, 8, 6},
    MmaTile{16, 32, 16, 8, 5, true},   MmaTile{64, 8, 16, 8, 3, true}, MmaTile{64, 32, 16, 32, 3, true},
    MmaTile{16, 128, 16, 32, 2, true},
};
inline constexpr std::array kMmaTiles64 = {
    MmaTile{128, 64, 32, 32, 4},
    MmaTile{64, 64, 32, 32, 4},
    MmaTile{16, 32, 16, 8, 8},
};

constexpr std::span<const MmaTile> MmaTiles(DType type) {
  if (type == DType::kF32) return kMmaTiles32;
  if (type == DType::kF64) return kMmaTiles64;
  return kMmaTiles16;
}

// The second parameter of the few-rows kernel, whose thread blocks keep a tile's operands, for all of K, in shared
// memory.
struct FewRowsTile {
  static constexpr int kMostRows = 8;
  static constexpr int kThreads = 512;

  int rows;
  int cols;  // A power of two, from 4 to kPatchCols.

  // Offsets in shared memory, which begins with the packed A.
  struct Memory {
    int b;
    int products;  // For f32, those of each block.
    int sums;      // A patch for each split.
    int patch_floats;
    int bytes;
  };
  constexpr Memory MemoryFor(PackedLayout b, int splits) const {
    Memory memory{.b = static_cast<int>(PackedLayout{b.type, rows, b.depth}.bytes_as_a())};
    // Fragments have 8 rows and 8 columns. Those that the tile lacks are read from whatever follows.
    const int operands = memory.b + (b.blocks() * Planes(b.type) * cols + 8) * kBlockBytes;
    const bool is_f32 = b.type == DType::kF32;
    memory.patch_floats = (is_f32 ? kMostRows : rows) * kPatchPitch;
    memory.sums = is_f32 ? memory.b : operands;  // Those of f32 are written once B is done with.
    memory.products = std::max(operands, memory.sums + splits * memory.patch_floats * 4);
    memory.bytes = memory.products + (is_f32 ? b.blocks() * rows * cols * 8 : 0);
    return memory;
  }
};

// A thread block of the shallow kernel has a thread for each row or each column, which takes a run along the other
// side.
inline constexpr int kShallowLanes = 128;
struct ShallowTile {
  bool lanes_down;
  int run;

  constexpr int rows() const { return lanes_down ? kShallowLanes : run; }
  constexpr int cols() const { return lanes_down ? run : kShallowLanes; }
  constexpr bool gathers() const { return !lanes_down && run < kGroupCols; }
};
inline constexpr std::array kShallowTiles = {ShallowTile{false, 4}, ShallowTile{false, 16}, ShallowTile{false, 64},
                                             ShallowTile{true, 4},  ShallowTile{true, 16},  ShallowTile{true, 64}};

inline constexpr int kDotThreads = 256;
struct DotTile {
  int rows;
  int cols;
  int loads;     // Elements of a row of A that a thread has in flight.
  int each = 1;  // Rows that one thread works on, which share its loads of B.
  // For K up to kDotThreads alone. A thread keeps its part of the row, and takes the columns in turn.
  bool is_short = false;

  constexpr int team() const { return kDotThreads * each / rows; }  // The threads of a row.
  constexpr int shared_bytes() const { return rows * cols * team() * static_cast<int>(sizeof(float)); }
};
inline constexpr std::array kDotTiles = {
    DotTile{1, 1, 32},   DotTile{8, 1, 32},   DotTile{16, 1, 32},          DotTile{32, 1, 32},
    DotTile{1, 4, 16},   DotTile{8, 1, 8, 8}, DotTile{4, 4, 8, 4},         DotTile{8, 4, 4, 8},
    DotTile{4, 8, 4, 4}, DotTile{8, 8, 2, 8}, DotTile{32, 8, 32, 1, true},
};

}  // namespace gemmserve::kernels
