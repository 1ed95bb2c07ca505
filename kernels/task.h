// What the host passes to kernels, and the index arithmetic that both sides share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/packed.h"
#include "tensor/activation.h"
#include "tensor/matrix.h"

namespace gemmserve::kernels {

// The most tasks in one launch. Tables travel as kernel parameters, which may take 32 KB.
inline constexpr int kMaxGroup = 128;

// The tasks of one launch, and the units of work (tiles or thread blocks) that each has.
template <typename T, int kCapacity>
struct Table {
  int count;
  int starts[kCapacity + 1];  // Task i has the units from starts[i] up to starts[i + 1].
  T tasks[kCapacity];

  constexpr int units() const { return starts[kCapacity == 1 ? 1 : count]; }

  // The task that has `unit`, which becomes the unit's number within that task.
  constexpr const T& Find(int& unit) const {
    if constexpr (kCapacity == 1) return tasks[0];
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (starts[middle] <= unit ? low : high) = middle;
    }
    unit -= starts[low];
    return tasks[low];
  }
};

// A kernel compiled for a table of one task, which is cheap to launch, and for one of kMaxGroup.
struct Entry {
  const void* single;
  const void* grouped;
};

// A view without its shape.
template <typename Byte>
struct Strided {
  Byte* data;
  int64_t row_stride;
  int64_t col_stride;
  DType type;
  bool row_major;

  static constexpr Strided Of(const BasicView<Byte>& view) {
    if (view.row_major()) return {view.data, view.line_stride(), 1, view.type, true};
    return {view.data, 1, view.line_stride(), view.type, false};
  }
  template <typename T>
  constexpr auto* At(int64_t row, int64_t col) const {
    using Element = std::conditional_t<std::is_const_v<Byte>, const T, T>;
    return reinterpret_cast<Element*>(data) + row * row_stride + col * col_stride;
  }
};

// A number in the type of the sums.
union Factor {
  double f64;
  float f32;

  static constexpr Factor Of(double value, DType type) {
    return type == DType::kF64 ? Factor{.f64 = value} : Factor{.f32 = static_cast<float>(value)};
  }
  template <typename Sum>
  constexpr Sum As() const {
    if constexpr (std::is_same_v<Sum, float>) {
      return f32;
    } else {
      return f64;
    }
  }
};

// What becomes of a finished sum, as in Problem.
struct Output {
  Strided<std::byte> d;
  Strided<const std::byte> c;
  const std::byte* bias;
  Factor alpha;
  Factor beta;
  Activation activation;
  bool takes_maxima;
  bool is_plain;  // There is no C, bias or activation.
  bool has_aligned_rows;
};

// A thread block's share of a product.
struct Tile {
  int row;
  int col;
  int rows;  // Of those that exist; 0 or less if the tile only keeps its cluster company.
  int cols;
  int split;
  int first_block;
  int blocks;
  int shift = 0;  // From its columns of the product to those of D.
};

// One product. With more than one split, `output` is a matrix of splits * m rows of partial sums.
struct Task {
  Strided<const std::byte> a;
  const std::byte* packed_a;  // Null if the kernel reads `a` itself.
  const std::byte* packed_b;
  const int64_t* groups;  // If not null, there is a tile for each: tiles_across in each of m rows.
  Output output;
  DType type;
  int m;
  int n;
  int k;
  int blocks;
  int blocks_per_split;
  int tiles_down;  // Counts clusters.
  int tiles_across;

  // Tiles run down a band of this many, then across, so that those in flight together share operands in the L2.
  static constexpr unsigned kBand = 8;

  // The tile of thread block `rank` in a cluster of `cluster`, whose tiles lie below each other.
  constexpr Tile TileAt(unsigned index, int tile_rows, int tile_cols, int cluster = 1, int rank = 0) const {
    const unsigned down = tiles_down;
    const unsigned across = tiles_across;
    const unsigned split = index / (down * across);
    index -= split * down * across;
    const unsigned band = index / (kBand * across);
    index -= band * kBand * across;
    const unsigned height = std::min(+kBand, down - band * kBand);
    const unsigned step = index / height;
    const int col = static_cast<int>(band % 2 == 0 ? step : across - 1 - step) * tile_cols;
    const int top = static_cast<int>(band * kBand + index - step * height) * cluster * tile_rows;
    const int rows = std::min(tile_rows, m - top - rank * tile_rows);
    const int first_block = static_cast<int>(split) * blocks_per_split;
    return {.row = rows > 0 ? top + rank * tile_rows : top,
            .col = col,
            .rows = rows,
            .cols = std::min(tile_cols, n - col),
            .split = static_cast<int>(split),
            .first_block = first_block,
            .blocks = std::min(blocks_per_split, blocks - first_block)};
  }
};

}  // namespace gemmserve::kernels
