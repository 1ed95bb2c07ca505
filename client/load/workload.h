// Requests whose right answers are known: random small integers, whose products every engine gets exactly.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "tensor/array.h"

namespace gemmserve {

struct WorkloadSpec {
  int64_t m = 1;
  int64_t n = 4096;
  int64_t k = 4096;
  DType type = DType::kF16;
  DType output = type;
  int64_t top_k = 0;   // If not 0, `output` should hold the sums exactly.
  int weights = 1;     // Requests are spread over this many.
  std::string prefix;  // Of the weights' names.

  int64_t result_cols() const { return top_k != 0 ? std::min(top_k, n) : n; }
};

// Thread-safe.
class Workload {
 public:
  // Different operands, so that an answer that goes to the wrong request shows.
  static constexpr int kVariants = 7;

  // Passes each K x N weight to `store`, and does not keep it.
  using Store = absl::FunctionRef<absl::Status(const std::string& name, const Array& weights)>;
  static absl::StatusOr<Workload> Make(const WorkloadSpec& spec, Store store);

  const WorkloadSpec& spec() const { return spec_; }
  std::string name(int weight) const;
  Array a(int variant) const;
  // With the indices.
  int64_t result_bytes() const {
    return spec_.m * spec_.result_cols() * (SizeOf(spec_.output) + (spec_.top_k != 0 ? 8 : 0));
  }
  int64_t bytes_moved() const { return spec_.m * spec_.k * SizeOf(spec_.type) + result_bytes(); }

  bool IsRight(int weight, int variant, const absl::Cord& values, const absl::Cord& indices = {}) const;

 private:
  absl::Status Expect(const Array& product);
  // Whether `bytes` are m rows of `period`, from row `variant` and around again.
  bool Repeats(std::span<const std::byte> period, int variant, const absl::Cord& bytes) const;

  WorkloadSpec spec_;
  int64_t period_ = 0;  // Rows of A repeat after this many, so that few products have to be worked out.
  Array rows_;
  // For each weight, the results of one period of rows.
  std::vector<Array> values_;
  std::vector<IndexArray> indices_;
};

}  // namespace gemmserve
