#include "tests/support/device_matrix.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/log/check.h"
#include "tensor/convert.h"
#include "tests/support/elements.h"
#include "tests/support/layer_oracle.h"

namespace gemmserve::testing {
namespace {

constexpr int64_t kMarginBytes = 4096;

}  // namespace

kernels::DeviceMemory AllocatePoisoned(int64_t bytes) {
  absl::StatusOr<kernels::DeviceMemory> memory = kernels::Allocate(bytes, nullptr);
  CHECK_OK(memory);
  CHECK_OK(kernels::Check(cudaMemsetAsync(memory->get(), static_cast<int>(kPoison), bytes), "poison memory"));
  return *std::move(memory);
}

DeviceMatrix::DeviceMatrix(Layout layout, int misalignment)
    : bytes_(layout.span_bytes() + 2 * kMarginBytes),
      memory_(AllocatePoisoned(bytes_)),
      view_{layout, memory_.get() + kMarginBytes + misalignment * SizeOf(layout.type)} {}

DeviceMatrix::DeviceMatrix(Layout layout, Fill fill, uint64_t seed, int misalignment)
    : DeviceMatrix(layout, misalignment) {
  FillMatrix(view_, fill, seed);
}

void DeviceMatrix::Poison() const {
  CHECK_OK(kernels::Check(cudaMemsetAsync(memory_.get(), static_cast<int>(kPoison), bytes_), "poison memory"));
}

int64_t DeviceMatrix::CountStrayWrites() const {
  return testing::CountStrayWrites(memory_.get(), memory_.get() + bytes_, view_, kPoison);
}

void DeviceMatrix::Set(int64_t row, int64_t col, double value) const {
  std::array<std::byte, sizeof value> bytes{};
  WriteElement({Layout::Of(view_.type, 1, 1), bytes.data()}, 0, 0, value);
  CHECK_OK(kernels::Check(cudaMemcpy(view_.At(row, col), bytes.data(), SizeOf(view_.type), cudaMemcpyDefault), "copy"));
}

double DeviceMatrix::Get(int64_t row, int64_t col) const { return Download(view_.Rows(row, 1).Cols(col, 1))[0]; }

std::vector<double> Download(const ConstView& matrix) {
  std::vector<std::byte> bytes(matrix.span_bytes());
  CHECK_OK(kernels::Check(cudaMemcpy(bytes.data(), matrix.data, bytes.size(), cudaMemcpyDefault), "copy"));
  std::vector<double> values(matrix.rows * matrix.cols);
  ConvertMatrix({matrix.layout(), bytes.data()},
                {Layout::Of(DType::kF64, matrix.rows, matrix.cols), reinterpret_cast<std::byte*>(values.data())});
  return values;
}

bool IsTopKOfRow(const kernels::Layer& layer, const ConstView& scores, int64_t row) {
  const int64_t k = layer.product.d.cols;
  std::vector<int64_t> indices(k);
  CHECK_OK(kernels::Check(cudaMemcpy(indices.data(), layer.indices + row * k, k * sizeof(int64_t), cudaMemcpyDefault),
                          "copy"));
  const std::vector<double> all = Download(scores.Rows(row, 1));
  return indices == ExactTopK(all, k) && std::ranges::equal(Download(layer.product.d.Rows(row, 1)), indices, {}, {},
                                                            [&](int64_t col) { return all[col]; });
}

DeviceWeights::DeviceWeights(const kernels::Device& device, const ConstView& b, DType type) {
  kernels::Packing packing{b, type};
  memory_ = AllocatePoisoned(packing.layout().bytes());
  packing.destination = memory_.get();
  packed_ = packing.result();
  CHECK_OK(kernels::PackWeights(device, {&packing, 1}, nullptr));
}

}  // namespace gemmserve::testing
