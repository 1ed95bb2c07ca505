// Requests whose right answers are known: random small integers, whose products every engine gets exactly.
#pragma once

#include <cstdint>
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
  int weights = 1;     // Requests are spread over this many.
  std::string prefix;  // Of the weights' names.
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
  int64_t result_bytes() const { return spec_.m * spec_.n * SizeOf(spec_.output); }
  int64_t bytes_moved() const { return spec_.m * spec_.k * SizeOf(spec_.type) + result_bytes(); }

  bool IsRight(int weight, int variant, const absl::Cord& result) const;

 private:
  WorkloadSpec spec_;
  int64_t period_ = 0;  // Rows of A repeat after this many, so that few products have to be worked out.
  Array rows_;
  std::vector<Array> products_;
};

}  // namespace gemmserve
