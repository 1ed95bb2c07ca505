#include "server/batch/stacking.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace gemmserve {
namespace {

// Stacked rows all pay for the largest k among them, so only those of one order of magnitude are.
int TopKClass(const Job& job) {
  if (!job.has_top_k) return 0;
  return job.d.first.cols <= 128 ? 1 : job.d.first.cols <= 4096 ? 2 : 3;
}

bool CanBeStacked(const Job& job) {
  return job.a.first.row_major() && job.d.first.row_major() &&
         std::ranges::all_of(job.layers, [](const JobLayer& layer) {
           return layer.b.weights && (!layer.bias || layer.bias->weights) && layer.c.first.row_major();
         });
}

// Equal for pieces whose rows can be stacked.
struct Key {
  const Piece* piece;

  auto whole() const { return std::tuple(piece->job->a.first.type, piece->job->layers.size(), TopKClass(*piece->job)); }
  auto layer(size_t position) const {
    const JobLayer& layer = piece->job->layers[position];
    return std::tuple(layer.b.weights.get(), layer.b.At(piece->index).index,
                      layer.bias ? layer.bias->weights.get() : nullptr, layer.c.first.type, layer.key());
  }

  bool operator==(const Key& other) const {
    bool equal = whole() == other.whole();
    for (size_t i = 0; equal && i < piece->job->layers.size(); ++i) equal = layer(i) == other.layer(i);
    return equal;
  }
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Key& key) {
    for (size_t i = 0; i < key.piece->job->layers.size(); ++i) hash = Hash::combine(std::move(hash), key.layer(i));
    return Hash::combine(std::move(hash), key.whole());
  }
};

Rows RowsOf(const Piece& piece) {
  const Job& job = *piece.job;
  auto rows_of = [&](const auto& stack) { return stack[piece.index].Rows(piece.first_row, piece.rows); };
  Rows rows{.a = rows_of(job.a), .d = rows_of(job.d)};
  for (const JobLayer& layer : job.layers) rows.c.push_back(layer.beta != 0 ? rows_of(layer.c) : ConstView());
  if (job.has_top_k) rows.indices = job.indices + (piece.index * job.d.first.rows + piece.first_row) * job.d.first.cols;
  return rows;
}

}  // namespace

std::vector<Product> StackPieces(std::span<const Piece> batch) {
  absl::flat_hash_map<Key, size_t> positions;
  std::vector<Product> products;
  for (const Piece& piece : batch) {
    size_t position = products.size();
    if (CanBeStacked(*piece.job)) position = positions.try_emplace({&piece}, position).first->second;
    if (position == products.size()) {
      Product& product = products.emplace_back();
      for (const JobLayer& layer : piece.job->layers) {
        product.layers.push_back({static_cast<const Arithmetic&>(layer), layer.b.At(piece.index),
                                  layer.bias ? std::optional(layer.bias->At(0)) : std::nullopt});
      }
    }
    products[position].parts.push_back(RowsOf(piece));
  }
  return products;
}

}  // namespace gemmserve
