#include "server/batch/stacking.h"

#include <bit>
#include <tuple>

#include "absl/container/flat_hash_map.h"

namespace gemmserve {

std::vector<Product> StackPieces(std::span<const Piece> batch) {
  using Key = std::tuple<const Weights*, int64_t, uint64_t, uint64_t, DType, DType, DType>;
  absl::flat_hash_map<Key, size_t> positions;
  std::vector<Product> products;
  for (const Piece& piece : batch) {
    const Job& job = *piece.job;
    auto rows_of = [&](const auto& stack) { return stack[piece.index].Rows(piece.first_row, piece.rows); };
    const Rows rows{rows_of(job.a), job.beta != 0 ? rows_of(job.c) : ConstView(), rows_of(job.d)};
    const int64_t index = job.first_weight + (job.b.count == 1 ? 0 : piece.index);
    if (job.weights && rows.a.row_major() && rows.c.row_major() && rows.d.row_major()) {
      const Key key{job.weights.get(),
                    index,
                    std::bit_cast<uint64_t>(job.alpha),
                    std::bit_cast<uint64_t>(job.beta),
                    rows.a.type,
                    rows.c.type,
                    rows.d.type};
      const auto [position, is_new] = positions.try_emplace(key, products.size());
      if (!is_new) {
        products[position->second].parts.push_back(rows);
        continue;
      }
    }
    products.push_back({.type = job.type,
                        .weights = job.weights.get(),
                        .index = index,
                        .inline_b = job.weights ? ConstView() : job.b[index],
                        .alpha = job.alpha,
                        .beta = job.beta,
                        .parts = {rows}});
  }
  return products;
}

}  // namespace gemmserve
