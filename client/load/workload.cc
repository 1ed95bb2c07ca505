#include "client/load/workload.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <span>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "tensor/convert.h"

namespace gemmserve {
namespace {

std::span<float> Floats(const Array& array) {
  return {reinterpret_cast<float*>(array.data.get()), static_cast<size_t>(array.bytes()) / sizeof(float)};
}

// A's are positive, so that no sum is -0.
absl::StatusOr<Array> RandomIntegers(int64_t rows, int64_t cols, int least, std::mt19937_64& random) {
  ABSL_ASSIGN_OR_RETURN(Array array, Array::Allocate(DType::kF32, {rows, cols}));
  uint64_t bits = 0;
  for (float& value : Floats(array)) {
    bits = bits < 3 ? random() : bits / 3;
    value = static_cast<float>(least + static_cast<int>(bits % 3));
  }
  return array;
}

absl::StatusOr<Array> Converted(const Array& array, DType type) {
  ABSL_ASSIGN_OR_RETURN(Array converted, Array::Allocate(type, array.shape));
  ConvertMatrix(array.stack().first, converted.stack().first);
  return converted;
}

absl::StatusOr<Array> Product(const Array& a, const Array& b) {
  const int64_t k = b.shape[0];
  const int64_t n = b.shape[1];
  ABSL_ASSIGN_OR_RETURN(Array product, Array::Allocate(DType::kF32, {a.shape[0], n}));
  std::ranges::fill(Floats(product), 0);
  for (int64_t step = 0; step < k; ++step) {
    for (int64_t row = 0; row < a.shape[0]; ++row) {
      const float factor = Floats(a)[row * k + step];
      const float* from = &Floats(b)[step * n];
      float* to = &Floats(product)[row * n];
      for (int64_t col = 0; col < n; ++col) to[col] += factor * from[col];
    }
  }
  return product;
}

}  // namespace

absl::StatusOr<Workload> Workload::Make(const WorkloadSpec& spec, Store store) {
  Workload workload;
  workload.spec_ = spec;
  workload.period_ = spec.m == 1 ? kVariants : 31;
  std::mt19937_64 random(std::random_device{}());
  ABSL_ASSIGN_OR_RETURN(const Array distinct, RandomIntegers(workload.period_, spec.k, 1, random));
  ABSL_ASSIGN_OR_RETURN(const Array typed, Converted(distinct, spec.type));
  ABSL_ASSIGN_OR_RETURN(workload.rows_, Array::Allocate(spec.type, {spec.m + kVariants, spec.k}));
  for (int64_t offset = 0; offset < workload.rows_.bytes(); offset += typed.bytes()) {
    std::memcpy(workload.rows_.data.get() + offset, typed.data.get(),
                std::min(typed.bytes(), workload.rows_.bytes() - offset));
  }
  for (int weight = 0; weight < spec.weights; ++weight) {
    ABSL_ASSIGN_OR_RETURN(const Array b, RandomIntegers(spec.k, spec.n, -1, random));
    ABSL_ASSIGN_OR_RETURN(const Array product, Product(distinct, b));
    ABSL_ASSIGN_OR_RETURN(workload.products_.emplace_back(), Converted(product, spec.output));
    ABSL_ASSIGN_OR_RETURN(const Array weights, Converted(b, spec.type));
    ABSL_RETURN_IF_ERROR(store(workload.name(weight), weights));
  }
  return workload;
}

std::string Workload::name(int weight) const { return absl::StrCat(spec_.prefix, weight); }

Array Workload::a(int variant) const {
  return {spec_.type, {spec_.m, spec_.k}, Order::kRowMajor, {rows_.data, rows_.stack().first.At(variant, 0)}};
}

bool Workload::IsRight(int weight, int variant, const absl::Cord& result) const {
  if (static_cast<int64_t>(result.size()) != result_bytes()) return false;
  const Array& product = products_[weight];
  const std::string_view cycle(reinterpret_cast<const char*>(product.data.get()), product.bytes());
  size_t offset = variant * cycle.size() / period_;
  for (std::string_view chunk : result.Chunks()) {
    while (!chunk.empty()) {
      const std::string_view expected = cycle.substr(offset, chunk.size());
      if (!chunk.starts_with(expected)) return false;
      chunk.remove_prefix(expected.size());
      offset = (offset + expected.size()) % cycle.size();
    }
  }
  return true;
}

}  // namespace gemmserve
