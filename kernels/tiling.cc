#include "kernels/tiling.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "kernels/summation.h"
#include "kernels/tiles.h"

namespace gemmserve::kernels {
namespace {

// What holds for a whole group.
struct Traits {
  DType type = DType::kF16;
  int most_rows = 0;
  int most_cols = 0;
  int most_depth = 0;
  int most_splits = 1;
  int most_blocks = 1;  // In a split.
  bool a_has_type = true;
  bool a_is_tileable = true;  // Its rows can go to a swizzled tile as they are.
  bool k_is_whole_chunks = true;

  explicit Traits(std::span<const Problem> group) : type(group[0].type()) {
    for (const Problem& problem : group) {
      most_rows = std::max(most_rows, problem.m());
      most_cols = std::max(most_cols, problem.n());
      most_depth = std::max(most_depth, problem.k());
      const Summation summation = Summation::Of(problem.b.layout);
      most_splits = std::max(most_splits, summation.splits);
      most_blocks = std::max(most_blocks, summation.blocks_per_split);
      a_has_type &= problem.a.type == type;
      a_is_tileable &= problem.a.type == type && type != DType::kF32 && HasAlignedRows(problem.a);
      k_is_whole_chunks &= problem.k() * SizeOf(type) % kChunkBytes == 0;
    }
  }
};

// Fills in the pipeline of a wgmma tiling with the stages that fit `budget`. False if too few do.
bool FitStages(const Traits& traits, int budget, Tiling& tiling) {
  constexpr int kStageBytes = 24 << 10;  // Smaller stages spend their time on barriers.
  const int fixed = (tiling.threads / 32 - 4) * WarpStagingBytes(traits.type) + kWgmmaBarrierBytes;
  const int block_bytes = WgmmaBlockBytes(traits.type, tiling.rows, tiling.cols);
  tiling.blocks_per_stage = std::clamp(kStageBytes / block_bytes, 1, std::min(4, traits.most_blocks));
  const int stage_bytes = tiling.blocks_per_stage * block_bytes;
  tiling.stages = std::min(kWgmmaMaxStages, (budget - fixed) / stage_bytes);
  tiling.shared_bytes = fixed + tiling.stages * stage_bytes;
  return tiling.stages >= 3;
}

void AddWgmma(const Device& device, std::span<const Problem> group, const Traits& traits,
              std::vector<Tiling>& tilings) {
  const Problem& first = group[0];
  const bool single = group.size() == 1;
  // A TMA store clips at whole chunks, and would write past a row that ends within one.
  const bool can_use_tma = single && traits.type != DType::kF32 && first.beta == 0 && !first.takes_maxima &&
                           HasAlignedRows(first.d) && first.d.cols * SizeOf(first.d.type) % kChunkBytes == 0 &&
                           Summation::Of(first.b.layout).splits == 1;
  const std::span<const int> widths = WgmmaWidths(traits.type);
  const int tallest = RoundUp(std::min(traits.most_rows, 128), 16);
  for (const int height : {16, 32, 64, 128}) {
    // Short tiles load little of A, which pays only while the GPU has SMs to spare.
    if (height >= 2 * tallest || (height < 64 && traits.most_rows > 16 * height)) continue;
    for (size_t variant = 0; variant < widths.size() && (variant == 0 || widths[variant - 1] < traits.most_cols);
         ++variant) {
      Tiling tiling{.kernel = Kernel::kWgmma,
                    .variant = static_cast<int>(variant),
                    .rows = std::min(height, tallest),
                    .cols = widths[variant],
                    .threads = height == 128 ? 384 : 256,
                    .packs_a = !(single && traits.a_is_tileable),
                    .tma_store = can_use_tma && widths[variant] >= 64};
      if (height <= 64 && WgmmaIsLight(traits.type, tiling.cols)) {
        Tiling half = tiling;
        half.thread_blocks_per_sm = 2;
        if (FitStages(traits, (device.shared_bytes - 1024) / 2, half)) tilings.push_back(half);
      }
      if (!FitStages(traits, device.shared_bytes, tiling)) continue;
      tilings.push_back(tiling);
      if (height == 128 && traits.most_rows > 128 && tiling.cols >= 128) {
        tiling.cluster = 2;
        tilings.push_back(tiling);
      }
    }
  }
}

void AddMma(const Device& device, const Problem& first, const Traits& traits, std::vector<Tiling>& tilings) {
  const std::span<const MmaTile> tiles = MmaTiles(traits.type);
  const bool has_wgmma = device.family == Family::kSm90 && traits.type != DType::kF64;
  for (size_t variant = 0; variant < tiles.size(); ++variant) {
    const MmaTile& tile = tiles[variant];
    if (tile.shared_bytes(traits.type) > device.shared_bytes) continue;
    if (first.groups != nullptr ? !tile.gathers() : tile.any_layout ? !traits.a_has_type : has_wgmma) continue;
    if (first.takes_maxima && tile.warp_cols < kGroupCols) continue;
    tilings.push_back({.kernel = Kernel::kMma,
                       .variant = static_cast<int>(variant),
                       .rows = tile.rows,
                       .cols = tile.cols,
                       .threads = tile.warps() * 32,
                       .shared_bytes = tile.shared_bytes(traits.type),
                       .stages = tile.stages,
                       .packs_a = !tile.any_layout && !(traits.a_is_tileable && traits.k_is_whole_chunks)});
  }
}

void AddFewRows(const Device& device, const Problem& first, const Traits& traits, std::vector<Tiling>& tilings) {
  if (traits.type == DType::kF64 || traits.most_rows > 4 * FewRowsTile::kMostRows || first.takes_maxima) return;
  const PackedLayout deepest{traits.type, first.n(), traits.most_depth};
  if (deepest.blocks() > device.shared_bytes / kBlockBytes) return;
  for (int rows = 1; rows <= FewRowsTile::kMostRows && rows < 2 * traits.most_rows; rows *= 2) {
    for (int cols = 4; cols <= kPatchCols && cols < std::max(8, 2 * traits.most_cols); cols *= 2) {
      const FewRowsTile tile{std::min(rows, traits.most_rows), cols};
      const int bytes = tile.MemoryFor(deepest, traits.most_splits).bytes;
      if (bytes > device.shared_bytes) break;
      tilings.push_back({Kernel::kFewRows, 0, tile.rows, tile.cols, FewRowsTile::kThreads, bytes});
    }
  }
}

void AddShallow(const Problem& first, std::vector<Tiling>& tilings) {
  for (int variant = 0; variant < std::ssize(kShallowTiles); ++variant) {
    const ShallowTile& tile = kShallowTiles[variant];
    if (first.groups != nullptr && !tile.gathers()) continue;
    if (first.takes_maxima && (!tile.lanes_down || tile.run < kGroupCols)) continue;
    tilings.push_back({Kernel::kShallow, variant, tile.rows(), tile.cols(), kShallowLanes});
  }
}

void AddDot(const Traits& traits, std::vector<Tiling>& tilings) {
  for (int variant = 0; variant < std::ssize(kDotTiles); ++variant) {
    const DotTile& tile = kDotTiles[variant];
    if (tile.is_short && traits.most_depth > kDotThreads) continue;
    tilings.push_back({Kernel::kDot, variant, tile.rows, tile.cols, kDotThreads, tile.shared_bytes()});
  }
}

}  // namespace

std::vector<Tiling> Tilings(const Device& device, std::span<const Problem> group) {
  std::vector<Tiling> tilings;
  tilings.reserve(64);
  const Problem& first = group[0];
  const Traits traits(group);
  if (const Form form = first.b.layout.form(); form != Form::kTiled) {
    form == Form::kShallow ? AddShallow(first, tilings) : AddDot(traits, tilings);
    return tilings;
  }
  if (device.family == Family::kSm90 && first.groups == nullptr) AddWgmma(device, group, traits, tilings);
  AddMma(device, first, traits, tilings);
  if (first.groups == nullptr) AddFewRows(device, first, traits, tilings);
  return tilings;
}

std::string Describe(const Tiling& tiling) {
  constexpr std::array kNames = {"wgmma", "mma", "shallow", "dot", "few rows"};
  return absl::StrCat(tiling.packs_a ? "pack + " : "", kNames[static_cast<int>(tiling.kernel)], " ", tiling.rows, "x",
                      tiling.cols, tiling.stages > 1 ? absl::StrCat(", ", tiling.stages, " stages") : "",
                      tiling.cluster > 1 ? ", cluster" : "", tiling.thread_blocks_per_sm > 1 ? ", two per SM" : "",
                      tiling.kernel == Kernel::kDot && kDotTiles[tiling.variant].each > 1 ? ", rows together" : "");
}

}  // namespace gemmserve::kernels
