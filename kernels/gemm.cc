#include "kernels/gemm.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/entries.h"
#include "kernels/launcher.h"
#include "kernels/row_entries.h"
#include "kernels/runtime.h"
#include "kernels/summation.h"
#include "kernels/tensor_map.h"
#include "kernels/tiles.h"

namespace gemmserve::kernels {
namespace {

// L2 policies, as createpolicy would encode them.
constexpr uint64_t kEvictNormal = 0x1000000000000000;
constexpr uint64_t kEvictFirst = 0x12F0000000000000;

Entry GemmEntry(Family family, Kernel kernel, DType type, int variant) {
  if (kernel == Kernel::kShallow) return ShallowEntry(variant);
  if (kernel == Kernel::kDot) return DotEntry(variant);
  if (kernel == Kernel::kFewRows) return FewRowsEntry(type);
  const bool wgmma = kernel == Kernel::kWgmma;
  switch (type) {
    case DType::kF16:
      return wgmma ? WgmmaEntry<DType::kF16>(variant) : MmaEntry<DType::kF16>(variant);
    case DType::kBF16:
      return wgmma ? WgmmaEntry<DType::kBF16>(variant) : MmaEntry<DType::kBF16>(variant);
    case DType::kF32:
      return wgmma ? WgmmaEntry<DType::kF32>(variant) : MmaEntry<DType::kF32>(variant);
    case DType::kF64:
      break;
  }
  return family == Family::kSm90 ? HopperFp64Entry(variant) : MmaEntry<DType::kF64>(variant);
}

absl::Status LoadKernels(const Device& device) {
  std::vector<Entry> entries = {CopyEntry(), PackF32WeightsEntry(), PlainPackEntry()};
  for (int variant = 0; variant < std::ssize(kShallowTiles); ++variant) entries.push_back(ShallowEntry(variant));
  for (int variant = 0; variant < std::ssize(kDotTiles); ++variant) entries.push_back(DotEntry(variant));
  for (const DType type : kDTypes) {
    entries.push_back(PackEntry(type));
    if (type != DType::kF64) entries.push_back(FewRowsEntry(type));
    for (const auto entry : {ReduceEntry, NormalizeEntry, SelectEntry}) entries.push_back(entry(SumType(type)));
    for (int variant = 0; variant < std::ssize(MmaTiles(type)); ++variant) {
      entries.push_back(GemmEntry(Family::kSm80, Kernel::kMma, type, variant));
      entries.push_back(GemmEntry(device.family, Kernel::kMma, type, variant));
    }
    for (int variant = 0; device.family == Family::kSm90 && variant < std::ssize(WgmmaWidths(type)); ++variant) {
      entries.push_back(GemmEntry(device.family, Kernel::kWgmma, type, variant));
    }
  }
  for (const Entry& entry : entries) {
    for (const void* kernel : {entry.single, entry.grouped}) {
      cudaFuncAttributes attributes;
      ABSL_RETURN_IF_ERROR(Check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel"));
      ABSL_RETURN_IF_ERROR(
          Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                     device.shared_bytes - static_cast<int>(attributes.sharedSizeBytes)),
                "allow a kernel its shared memory"));
    }
  }
  return absl::OkStatus();
}

// `source` has one row for each row of `layout`.
absl::Status AddPacking(const Device& device, const ConstView& source, PackedLayout layout, std::byte* destination,
                        bool is_weights, Launcher<PackTask>& launcher) {
  if (source.empty()) return absl::OkStatus();
  const int chunks = layout.blocks() * kBlockChunks;
  // Threads run along a row if that is contiguous, and otherwise across enough rows to read whole lines.
  int rows = std::clamp(kHelperThreads / static_cast<int>(std::bit_ceil<unsigned>(chunks)), 1, 32);
  if (!source.row_major()) rows = std::max(rows, static_cast<int>(std::bit_ceil<unsigned>(std::min(layout.rows, 32))));
  // Once there are thread blocks enough, each thread takes several chunks, and has that many loads in flight.
  const bool plenty = int64_t{layout.rows} * chunks > int64_t{2} * kHelperThreads * 4 * device.sm_count;
  if (plenty && source.row_major()) rows = std::min(32, 4 * rows);
  const int per_unit = is_weights && layout.type == DType::kF32 ? chunks : kHelperThreads / rows * (plenty ? 4 : 1);
  const PackTask task{.source = Strided<const std::byte>::Of(source),
                      .packed = destination,
                      .rows = layout.rows,
                      .depth = layout.depth,
                      .rows_per_unit = rows,
                      .chunks_per_unit = per_unit,
                      .units_per_row = CeilDiv(chunks, per_unit)};
  return launcher.Add(task, int64_t{CeilDiv(layout.rows, rows)} * task.units_per_row);
}

absl::Status AddTiles(Task task, int tile_rows, int tile_cols, int splits, Launcher<Task>& launcher) {
  task.tiles_down = CeilDiv(task.m, tile_rows);
  task.tiles_across = CeilDiv(task.n, tile_cols);
  return launcher.Add(task, int64_t{task.tiles_down} * task.tiles_across * splits);
}

Output OutputOf(const Problem& problem) {
  return {.d = Strided<std::byte>::Of(problem.d),
          .c = Strided<const std::byte>::Of(problem.beta != 0 ? problem.c : ConstView()),
          .bias = problem.bias,
          .alpha = Factor::Of(problem.alpha, problem.type()),
          .beta = Factor::Of(problem.beta != 0 ? problem.beta : 0, problem.type()),
          .activation = problem.activation,
          .takes_maxima = problem.takes_maxima,
          .is_plain = problem.beta == 0 && problem.bias == nullptr && problem.activation == Activation::kNone,
          .has_aligned_rows = HasAlignedRows(problem.d)};
}

absl::Status FillWgmmaParams(const Device& device, const Step& step, WgmmaParams& params) {
  const Tiling& tiling = step.tiling;
  const Problem& first = step.problems[0];
  // Weights that pass through only once, and that the L2 could not keep until the next launch, make way first.
  int64_t weight_bytes = 0;
  bool read_once = true;
  for (const Problem& problem : step.problems) {
    weight_bytes += problem.b.layout.bytes();
    read_once &= problem.m() <= tiling.rows * tiling.cluster;
  }
  params.b_cache_policy = read_once && weight_bytes > device.l2_bytes / 2 ? kEvictFirst : kEvictNormal;
  // So does a result that the L2 could not hold anyway.
  params.d_cache_policy = first.d.dense_bytes() > device.l2_bytes ? kEvictFirst : kEvictNormal;
  params.tile_rows = tiling.rows;
  params.cluster = tiling.cluster;
  params.stages = tiling.stages;
  params.blocks_per_stage = tiling.blocks_per_stage;
  params.tma_store = tiling.tma_store;
  if (!tiling.packs_a && !first.a.empty()) {
    ABSL_RETURN_IF_ERROR(EncodeTensorMap(first.a, std::min(tiling.rows, first.m()), params.a_map));
  }
  return tiling.tma_store ? EncodeTensorMap(first.d, 16, params.d_map) : absl::OkStatus();
}

absl::Status LaunchStep(const Device& device, const Step& step, std::byte* workspace, cudaStream_t stream) {
  const Tiling& tiling = step.tiling;
  const DType type = step.problems[0].type();
  WgmmaParams params{};
  LaunchShape shape{.threads = tiling.threads, .shared_bytes = tiling.shared_bytes};
  if (tiling.kernel == Kernel::kWgmma) {
    ABSL_RETURN_IF_ERROR(FillWgmmaParams(device, step, params));
    shape.cluster = tiling.cluster;
    shape.most_clusters = device.sm_count * tiling.thread_blocks_per_sm / tiling.cluster;
    shape.params = &params;
  }
  const FewRowsTile few_rows{tiling.rows, tiling.cols};
  if (tiling.kernel == Kernel::kFewRows) shape.params = &few_rows;
  // A step has at most kMaxGroup problems, so no launcher launches before its Flush.
  Launcher<PackTask> pack(device, stream, PackEntry(type), {.threads = kHelperThreads});
  Launcher<Task> gemm(device, stream, GemmEntry(device.family, tiling.kernel, type, tiling.variant), shape);
  Launcher<Task> reduce(device, stream, ReduceEntry(SumType(type)), {.threads = kHelperThreads});

  for (const Problem& problem : step.problems) {
    const Scratch scratch = Scratch::Of(problem, tiling);
    const int splits = scratch.splits;
    Task task{.a = Strided<const std::byte>::Of(problem.a),
              .packed_a = tiling.packs_a ? workspace : nullptr,
              .packed_b = problem.b.data,
              .groups = problem.groups,
              .output = OutputOf(problem),
              .type = type,
              .m = problem.m(),
              .n = problem.n(),
              .k = problem.k(),
              .blocks = problem.b.layout.blocks(),
              .blocks_per_split = Summation::Of(problem.b.layout).blocks_per_split};
    if (tiling.packs_a) {
      ABSL_RETURN_IF_ERROR(AddPacking(device, problem.a, {type, task.m, task.k}, workspace, false, pack));
    }
    if (splits != 1) {
      const View partial_sums{scratch.partial_sums, workspace + scratch.packed_a_bytes};
      Task sum = task;
      sum.a = Strided<const std::byte>::Of(partial_sums);
      sum.blocks = splits;
      ABSL_RETURN_IF_ERROR(AddTiles(sum, kReduceTileRows, 32, 1, reduce));
      task.output = OutputOf({.b = problem.b, .d = partial_sums});
    }
    if (problem.groups != nullptr) {
      task.tiles_across = static_cast<int>(problem.d.cols / kGroupCols);
      ABSL_RETURN_IF_ERROR(gemm.Add(task, int64_t{task.m} * task.tiles_across));
    } else {
      ABSL_RETURN_IF_ERROR(AddTiles(task, tiling.rows * tiling.cluster, tiling.cols, splits, gemm));
    }
    workspace += scratch.bytes();
  }
  ABSL_RETURN_IF_ERROR(pack.Flush());
  ABSL_RETURN_IF_ERROR(gemm.Flush());
  return reduce.Flush();
}

}  // namespace

absl::StatusOr<Device> OpenDevice(int ordinal) {
  cudaDeviceProp properties;
  int sm_khz = 0;
  int memory_khz = 0;
  ABSL_RETURN_IF_ERROR(Check(cudaSetDevice(ordinal), absl::StrCat("open GPU ", ordinal)));
  ABSL_RETURN_IF_ERROR(Check(cudaGetDeviceProperties(&properties, ordinal), "describe the GPU"));
  ABSL_RETURN_IF_ERROR(Check(cudaDeviceGetAttribute(&sm_khz, cudaDevAttrClockRate, ordinal), "describe the GPU"));
  ABSL_RETURN_IF_ERROR(
      Check(cudaDeviceGetAttribute(&memory_khz, cudaDevAttrMemoryClockRate, ordinal), "describe the GPU"));
  if (properties.major < 8) {
    return absl::FailedPreconditionError(absl::StrCat(properties.name, " has compute capability ", properties.major,
                                                      ".", properties.minor,
                                                      "; the kernels need 8.0 (Ampere) or later"));
  }
  // Newer GPUs run PTX for sm_80, which does not wait for an overlapping launch.
  const bool hopper = properties.major == 9;
  const Device device{.family = hopper ? Family::kSm90 : Family::kSm80,
                      .overlaps_launches = hopper,
                      .sm_count = properties.multiProcessorCount,
                      .shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin),
                      .l2_bytes = properties.l2CacheSize,
                      .memory_bytes_per_clock = 2.0 * memory_khz * properties.memoryBusWidth / 8 / sm_khz};
  ABSL_RETURN_IF_ERROR(LoadKernels(device));
  return device;
}

absl::Status PackWeights(const Device& device, std::span<const Packing> packings, cudaStream_t stream) {
  if (packings.empty()) return absl::OkStatus();
  for (const DType type : kDTypes) {
    Launcher<PackTask> pack(device, stream, type == DType::kF32 ? PackF32WeightsEntry() : PackEntry(type),
                            {.threads = kHelperThreads});
    for (const Packing& packing : packings) {
      if (packing.type != type || packing.layout().form() != Form::kTiled) continue;
      ABSL_RETURN_IF_ERROR(
          AddPacking(device, packing.b.Transposed(), packing.layout(), packing.destination, true, pack));
    }
    ABSL_RETURN_IF_ERROR(pack.Flush());
  }
  Launcher<PlainPackTask> plain(device, stream, PlainPackEntry(), {.threads = kHelperThreads});
  for (const Packing& packing : packings) {
    if (packing.layout().form() == Form::kTiled) continue;
    const ConstView source = packing.layout().form() == Form::kShallow ? packing.b : packing.b.Transposed();
    const PlainPackTask task{.source = Strided<const std::byte>::Of(source),
                             .packed = reinterpret_cast<float*>(packing.destination),
                             .count = source.rows * source.cols,
                             .cols = static_cast<int>(source.cols),
                             .type = packing.type};
    ABSL_RETURN_IF_ERROR(plain.Add(task, CeilDiv(task.count, kHelperThreads)));
  }
  ABSL_RETURN_IF_ERROR(plain.Flush());
  // Products read weights without waiting for the kernel before them. An ordinary launch in between does that waiting.
  return Check(cudaLaunchKernel(EmptyKernel(), 1, 1, nullptr, 0, stream), "launch a kernel");
}

absl::Status Launch(const Device& device, const Plan& plan, std::byte* workspace, cudaStream_t stream) {
  for (const Step& step : plan.steps) ABSL_RETURN_IF_ERROR(LaunchStep(device, step, workspace, stream));
  return absl::OkStatus();
}

}  // namespace gemmserve::kernels
