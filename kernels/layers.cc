// A top-k over many columns never writes its scores. The product keeps only the maximum of each group of 16 columns.
// The k largest scores lie in the k groups with the largest maxima, so those groups alone are multiplied again, which
// gives the same bits, and the top-k is taken from them.
#include "kernels/layers.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/gemm.h"
#include "kernels/launcher.h"
#include "kernels/row_entries.h"
#include "kernels/summation.h"

namespace gemmserve::kernels {
namespace {

// Of a selection's shared memory, what is not for ranks.
constexpr int kFixedSharedBytes = 9 << 10;

// What a layer keeps in scratch memory for each row.
struct Needs {
  DType sum_type;
  bool by_groups = false;
  int64_t sums = 0;  // Or group maxima.
  int64_t k = 0;
  int64_t capacity = 0;
  bool spills = false;

  Needs(const Device& device, const Layer& layer) : sum_type(SumType(layer.product.type())) {
    const Problem& product = layer.product;
    if (layer.normalize || layer.indices != nullptr) sums = product.n();
    if (layer.indices == nullptr) return;
    k = product.d.cols;
    capacity = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(SelectTask::kThreads, 2 * k)));
    spills = rank_bytes() > device.shared_bytes - kFixedSharedBytes;
    // Past this, reading the groups' weights again costs more than writing the scores and reading them back.
    by_groups = !layer.normalize && Summation::Of(product.b.layout).splits == 1 &&
                k * std::max<int64_t>(64, product.k() * SizeOf(product.type())) <= product.n();
    if (by_groups) sums = CeilDiv(product.n(), kGroupCols);
  }

  int64_t rank_bytes() const { return capacity * SelectTask::RankBytes(sum_type); }

  struct Memory {
    View sums;
    View groups;  // int64.
    View candidates;
    View spill;
    int64_t bytes = 0;
  };
  Memory At(std::byte* start, int64_t rows) const {
    Memory memory;
    auto take = [&](DType type, int64_t cols) {
      const View view{Layout::Of(type, rows, cols), cols > 0 && start != nullptr ? start + memory.bytes : nullptr};
      memory.bytes += RoundUp(view.dense_bytes(), kBlockBytes);
      return view;
    };
    memory.sums = take(sum_type, sums);
    memory.groups = take(DType::kF64, by_groups ? k : 0);
    memory.candidates = take(sum_type, by_groups ? k * kGroupCols : 0);
    memory.spill = take(DType::kF64, spills ? rank_bytes() / 8 : 0);
    return memory;
  }
};

Layer RowsOf(Layer layer, int64_t first, int64_t count) {
  Problem& product = layer.product;
  product.a = product.a.Rows(first, count);
  if (product.beta != 0) product.c = product.c.Rows(first, count);
  product.d = product.d.Rows(first, count);
  if (layer.indices != nullptr) layer.indices += first * product.d.cols;
  return layer;
}

// The launches of layers whose scratch memory lies side by side.
class Round {
 public:
  void Add(const Layer& layer, const Needs& needs, std::byte*& scratch) {
    Problem& product = products_.emplace_back(layer.product);
    if (needs.sums == 0) return;
    const Needs::Memory memory = needs.At(scratch, product.m());
    scratch += memory.bytes;
    const auto sums = Strided<const std::byte>::Of(memory.sums);
    product.d = memory.sums;
    if (layer.normalize) {
      const NormalizeTask task{sums, Strided<std::byte>::Of(needs.k > 0 ? memory.sums : layer.product.d), product.m(),
                               product.n()};
      normalizations_.push_back(
          {task, needs.sum_type, CeilDiv(task.m, NormalizeTask::kThreads / task.threads_per_row())});
    }
    if (needs.k == 0) return;

    if (!needs.spills) shared_bytes_ = std::max(shared_bytes_, static_cast<int>(needs.rank_bytes()));
    SelectTask select{.scores = sums,
                      .spill = memory.spill.data,
                      .count = static_cast<int>(needs.sums),
                      .n = product.n(),
                      .k = static_cast<int>(needs.k),
                      .capacity = static_cast<int>(needs.capacity)};
    if (needs.by_groups) {
      select.indices = reinterpret_cast<int64_t*>(memory.groups.data);
      group_selections_.push_back({select, needs.sum_type, product.m()});
      Problem& again = rescorings_.emplace_back(product);
      again.d = memory.candidates;
      again.groups = select.groups = select.indices;
      product.takes_maxima = true;
      select.scores = Strided<const std::byte>::Of(memory.candidates);
      select.count = static_cast<int>(memory.candidates.cols);
    }
    select.d = Strided<std::byte>::Of(layer.product.d);
    select.indices = layer.indices;
    selections_.push_back({select, needs.sum_type, product.m()});
  }

  absl::Status Launch(const Device& device, Allocator allocate, cudaStream_t stream) const {
    auto multiply = [&](std::span<const Problem> problems) -> absl::Status {
      if (problems.empty()) return absl::OkStatus();
      const Plan plan = MakePlan(device, problems);
      ABSL_ASSIGN_OR_RETURN(std::byte* const workspace, allocate(plan.workspace_bytes()));
      return kernels::Launch(device, plan, workspace, stream);
    };
    auto run = [&]<typename T>(const std::vector<RowWork<T>>& work, auto entry, int shared_bytes) -> absl::Status {
      if (work.empty()) return absl::OkStatus();
      for (const DType sum_type : {DType::kF32, DType::kF64}) {
        Launcher<T> launcher(device, stream, entry(sum_type), {.threads = T::kThreads, .shared_bytes = shared_bytes});
        for (const RowWork<T>& one : work)
          ABSL_RETURN_IF_ERROR(launcher.Add(one.task, one.sum_type == sum_type ? one.units : 0));
        ABSL_RETURN_IF_ERROR(launcher.Flush());
      }
      return absl::OkStatus();
    };
    ABSL_RETURN_IF_ERROR(multiply(products_));
    ABSL_RETURN_IF_ERROR(run(normalizations_, NormalizeEntry, 0));
    ABSL_RETURN_IF_ERROR(run(group_selections_, SelectEntry, shared_bytes_));
    ABSL_RETURN_IF_ERROR(multiply(rescorings_));
    return run(selections_, SelectEntry, shared_bytes_);
  }

 private:
  template <typename T>
  struct RowWork {
    T task;
    DType sum_type;
    int units;
  };

  std::vector<Problem> products_;
  std::vector<RowWork<NormalizeTask>> normalizations_;
  std::vector<RowWork<SelectTask>> group_selections_;
  std::vector<Problem> rescorings_;
  std::vector<RowWork<SelectTask>> selections_;
  int shared_bytes_ = 0;
};

}  // namespace

absl::Status LaunchLayers(const Device& device, std::span<const Layer> layers, Allocator allocate,
                          cudaStream_t stream) {
  struct Slice {
    const Layer* layer;
    Needs needs;
    int64_t first;
    int64_t rows;
  };
  std::vector<std::vector<Slice>> rounds(1);
  int64_t used = 0;
  int64_t most = 0;
  for (const Layer& layer : layers) {
    if (layer.product.d.empty()) continue;
    const Needs needs(device, layer);
    const int64_t m = layer.product.m();
    const int64_t slices = CeilDiv(needs.At(nullptr, m).bytes + 1, kLayerScratchBytes);
    const int64_t height = std::max<int64_t>(1, m / slices);
    for (int64_t first = 0; first < m; first += height) {
      const int64_t rows = std::min(height, m - first);
      const int64_t bytes = needs.At(nullptr, rows).bytes;
      if (used > 0 && used + bytes > kLayerScratchBytes) {
        rounds.emplace_back();
        used = 0;
      }
      rounds.back().push_back({&layer, needs, first, rows});
      most = std::max(most, used += bytes);
    }
  }
  ABSL_ASSIGN_OR_RETURN(std::byte* const scratch, allocate(most));
  for (const std::vector<Slice>& slices : rounds) {
    Round round;
    std::byte* next = scratch;
    for (const Slice& slice : slices) round.Add(RowsOf(*slice.layer, slice.first, slice.rows), slice.needs, next);
    ABSL_RETURN_IF_ERROR(round.Launch(device, allocate, stream));
  }
  return absl::OkStatus();
}

}  // namespace gemmserve::kernels
