// A few rows by a narrow B, in one launch where the other kernels need up to three. Each thread block packs its rows of
// A into shared memory, beside its columns of B for all of K. Its warps take the parts of the sums that do not depend
// on each other, and it adds those up in the order of summation.h.
#include "kernels/full_range.cuh"
#include "kernels/pack.cuh"
#include "kernels/sm80/math.cuh"
#include "kernels/sm80/tile_loader.cuh"

namespace gemmserve::kernels::sm80 {
namespace {

constexpr int kThreads = FewRowsTile::kThreads;

__device__ __forceinline__ int CeilLog2(int value) { return 32 - __clz(value - 1); }

// A thread block's work. Each step needs a barrier after the one before.
template <DType kType>
class Slice {
 public:
  __device__ __forceinline__ Slice(const Task& task, int unit, FewRowsTile shape, std::byte* shared)
      : task_(task),
        tile_(task.TileAt(unit, shape.rows, shape.cols)),
        cols_(shape.cols),
        col_bits_(CeilLog2(shape.cols)),
        splits_(CeilDiv(task.blocks, task.blocks_per_split)),
        a_{kType, tile_.rows, task.k},
        memory_(shape.MemoryFor({kType, task.n, task.k}, splits_)),
        shared_(shared) {}

  __device__ __forceinline__ void Load() const {
    const PackedLayout b{kType, task_.n, task_.k};
    const int chunk = threadIdx.x % kBlockChunks;
    const int line = threadIdx.x / kBlockChunks;
    const int col = line & (cols_ - 1);
    const std::byte* from = task_.packed_b + b.RowOffset(0, tile_.col + col) + SwizzledOffset(tile_.col + col, chunk);
    std::byte* to = shared_ + memory_.b + col * kBlockBytes + SwizzledOffset(col, chunk);
    for (int plane = line >> col_bits_; plane < task_.blocks * kPlanes; plane += kThreads / kBlockChunks >> col_bits_) {
      CopyChunk(to + plane * cols_ * kBlockBytes, from + plane * b.plane_bytes(), col < tile_.cols);
    }
    cute::cp_async_fence();
    if constexpr (kType == DType::kF32) PrefetchColumns(task_, tile_);

    PackTask pack{.source = task_.a,
                  .packed = shared_,
                  .rows = tile_.rows,
                  .depth = task_.k,
                  .rows_per_unit = 1 << CeilLog2(tile_.rows),
                  .chunks_per_unit = task_.blocks * kBlockChunks,
                  .units_per_row = 1};
    pack.source.data += tile_.row * task_.a.row_stride * SizeOf(task_.a.type);
    const Share<kType, kThreads> share(pack, 0);
    AwaitPreviousKernel();
    LetNextKernelStart();
    PackRows(share);
    cute::cp_async_wait<0>();
  }

  // For 16 bits, where a split is one chain through the tensor core.
  __device__ __forceinline__ void SumSplits() const {
    ForEachFragment(splits_, [&](int split, int col, int row_of_lane, int col_of_lane) {
      const Tile part = SplitOf(split);
      const int last = part.first_block + part.blocks - 1;
      float sums[4] = {};
      Fragments next = FragmentsOf(part.first_block, 0, col);
#pragma unroll 2
      for (int block = part.first_block; block <= last; ++block) {
        const Fragments now = next;
        next = FragmentsOf(min(block + 1, last), 0, col);
#pragma unroll
        for (int step = 0; step < Math::kSteps; ++step) Math::Mma(sums, now.a[step], now.b[step][0]);
      }
      if (row_of_lane < tile_.rows)
        reinterpret_cast<float2&>(SumsOf(split)(row_of_lane, col_of_lane)) = {sums[0], sums[1]};
    });
  }

  // For f32, whose products leave the tensor core after each block.
  __device__ __forceinline__ void MultiplyBlocks() const {
    ForEachFragment(task_.blocks, [&](int block, int col, int row_of_lane, int col_of_lane) {
      const Fragments first = FragmentsOf(block, 0, col);
      const Fragments second = FragmentsOf(block, 1, col);
      float high[4] = {};
      float cross[4] = {};
#pragma unroll
      for (int step = 0; step < Math::kSteps; ++step) {
        Math::Mma(high, first.a[step], first.b[step][0]);
        Math::Mma(cross, first.a[step], second.b[step][0]);
        Math::Mma(cross, second.a[step], first.b[step][0]);
      }
      if (row_of_lane >= tile_.rows || col_of_lane >= cols_) return;
      reinterpret_cast<float4&>(ProductsOf(block, row_of_lane, col_of_lane)) = {high[0], cross[0], high[1], cross[1]};
    });
  }

  __device__ __forceinline__ void AddBlocks() const {
    for (int index = threadIdx.x; index < splits_ * tile_.rows * cols_; index += kThreads) {
      const int col = index & (cols_ - 1);
      const int row = (index >> col_bits_) % tile_.rows;
      const Tile part = SplitOf((index >> col_bits_) / tile_.rows);
      float sum = 0;
#pragma unroll 4
      for (int block = part.first_block; block < part.first_block + part.blocks; ++block) {
        const float2 products = ProductsOf(block, row, col);
        const float scale = *reinterpret_cast<const float*>(shared_ + a_.ScaleOffset(block, row));
        AddScaled({products.x}, {scale}, 1, &sum);
        AddScaled({products.y}, {scale}, 1 / kLowPlaneScale, &sum);
      }
      SumsOf(part.split)(row, col) = sum;
    }
  }

  __device__ __forceinline__ void UnscaleSplits() const {
#pragma unroll 1
    for (int split = threadIdx.x / 32; split < splits_; split += kThreads / 32) {
      Tile part = SplitOf(split);
      // The compiler would otherwise work out the rare path's addresses ahead of the loop, and spill them.
      asm volatile("" : "+r"(part.row), "+r"(part.rows), "+r"(part.col), "+r"(part.cols));
      UnscalePatch<FewRowsTile::kMostRows>(task_, part, SumsOf(split));
    }
  }

  __device__ __forceinline__ void Store() const {
    const int row = threadIdx.x >> col_bits_;
    const int col = threadIdx.x & (cols_ - 1);
    if (row >= tile_.rows || col >= tile_.cols) return;
    // Adding to -0 changes nothing, and reduce.cu starts from +0.
    float sum[1] = {splits_ == 1 ? -0.0F : 0.0F};
#pragma unroll 8
    for (int split = 0; split < splits_; ++split) sum[0] += SumsOf(split)(row, col);
    StoreRun(task_, tile_, {row, col, 0, 0, 1}, sum);
  }

 private:
  using Math = HalfMath<kType>;
  static constexpr int kPlanes = Planes(kType);

  // One plane of a block, for 8 columns.
  struct Fragments {
    Math::A a[Math::kSteps];
    Math::B b[Math::kSteps][1];
  };
  __device__ __forceinline__ Fragments FragmentsOf(int block, int plane, int col) const {
    const int index = block * kPlanes + plane;
    Fragments fragments;
#pragma unroll
    for (int step = 0; step < Math::kSteps; ++step) {
      // The upper 8 rows of A lie in a warp's registers as 8 columns of B do.
      typename Math::B upper[1];
      Math::LoadB(shared_ + index * tile_.rows * kBlockBytes, step, upper);
      fragments.a[step] = {upper[0].x, 0, upper[0].y, 0};
      Math::LoadB(shared_ + memory_.b + (index * cols_ + col) * kBlockBytes, step, fragments.b[step]);
    }
    return fragments;
  }

  // Spreads each 8 columns of `parts` parts of K over the warps. A lane gets two neighbours in one of the upper rows.
  template <typename Body>
  __device__ __forceinline__ void ForEachFragment(int parts, Body body) const {
    const int bits = max(col_bits_ - 3, 0);
    const int lane = threadIdx.x % 32;
    for (int index = threadIdx.x / 32; index < parts << bits; index += kThreads / 32) {
      const int col = 8 * (index & ((1 << bits) - 1));
      body(index >> bits, col, lane / 4, col + lane % 4 * 2);
    }
  }

  __device__ __forceinline__ Tile SplitOf(int split) const {
    Tile part = tile_;
    part.split = split;
    part.first_block = split * task_.blocks_per_split;
    part.blocks = min(task_.blocks_per_split, task_.blocks - part.first_block);
    return part;
  }

  __device__ __forceinline__ Patch<float> SumsOf(int split) const {
    return {reinterpret_cast<float*>(shared_ + memory_.sums) + split * memory_.patch_floats};
  }
  // High by high, and the cross products.
  __device__ __forceinline__ float2& ProductsOf(int block, int row, int col) const {
    return reinterpret_cast<float2*>(shared_ + memory_.products)[(block * tile_.rows + row) * cols_ + col];
  }

  const Task& task_;
  const Tile tile_;
  const int cols_;
  const int col_bits_;
  const int splits_;
  const PackedLayout a_;
  const FewRowsTile::Memory memory_;
  std::byte* const shared_;
};

template <DType kType, int kCapacity>
__global__ void __launch_bounds__(kThreads, 1)
    FewRows(const __grid_constant__ Table<Task, kCapacity> table, const FewRowsTile shape) {
  extern __shared__ __align__(1024) std::byte shared[];
  LetNextKernelStartIfSmall();
  int unit = blockIdx.x;
  const Task& task = table.Find(unit);
  const Slice<kType> slice(task, unit, shape, shared);
  slice.Load();
  __syncthreads();
  if constexpr (kType == DType::kF32) {
    slice.MultiplyBlocks();
    __syncthreads();
    slice.AddBlocks();
    __syncthreads();
    slice.UnscaleSplits();
  } else {
    slice.SumSplits();
  }
  __syncthreads();
  slice.Store();
}

template <DType kType>
Entry EntryFor() {
  return EntryOf(FewRows<kType, 1>, FewRows<kType, kMaxGroup>);
}

}  // namespace
}  // namespace gemmserve::kernels::sm80

namespace gemmserve::kernels {

Entry FewRowsEntry(DType type) {
  if (type == DType::kF32) return sm80::EntryFor<DType::kF32>();
  return type == DType::kF16 ? sm80::EntryFor<DType::kF16>() : sm80::EntryFor<DType::kBF16>();
}

}  // namespace gemmserve::kernels
