#include "bench/kernels/peer.h"

#include <array>

#include "absl/log/check.h"
#include "tests/support/device_matrix.h"

namespace gemmserve::bench {
namespace {

constexpr size_t kWorkspaceBytes = 32 << 20;
constexpr int kMostCandidates = 8;

void Must(cublasStatus_t status) { CHECK(status == CUBLAS_STATUS_SUCCESS) << cublasGetStatusString(status); }

struct Library {
  cublasLtHandle_t handle = nullptr;
  std::byte* workspace = testing::AllocatePoisoned(kWorkspaceBytes).release();
  Library() { Must(cublasLtCreate(&handle)); }
};

const Library& TheLibrary() {
  static const Library library;
  return library;
}

cudaDataType CudaType(DType type) {
  return std::array{CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F}[static_cast<int>(type)];
}

// cuBLAS writes column-major results, so a row-major D is computed as its transpose.
Operands ForColumnMajorResult(const Operands& operands) {
  if (!operands.d.row_major()) return operands;
  return {operands.b.Transposed(), operands.a.Transposed(), operands.d.Transposed()};
}

bool IsColumnMajor(const Layout& layout) { return layout.Transposed().row_major(); }
cublasOperation_t Operation(const Layout& layout) { return IsColumnMajor(layout) ? CUBLAS_OP_N : CUBLAS_OP_T; }
// The matrix as cuBLAS sees it before the operation.
Layout Stored(const Layout& layout) { return IsColumnMajor(layout) ? layout : layout.Transposed(); }
int LeadingDimension(const Layout& layout) { return static_cast<int>(Stored(layout).Transposed().line_stride()); }

}  // namespace

LtMatmul::LtMatmul(const Operands& like) {
  const auto [a, b, d] = ForColumnMajorResult(like);
  cublasLtMatmulDesc_t description = nullptr;
  Must(cublasLtMatmulDescCreate(&description, a.type == DType::kF64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                                CudaType(SumType(a.type))));
  description_.reset(description);
  const std::array operations = {Operation(a), Operation(b)};
  Must(cublasLtMatmulDescSetAttribute(description, CUBLASLT_MATMUL_DESC_TRANSA, operations.data(),
                                      sizeof operations[0]));
  Must(cublasLtMatmulDescSetAttribute(description, CUBLASLT_MATMUL_DESC_TRANSB, &operations[1], sizeof operations[1]));
  for (const Layout& matrix : {a.layout(), b.layout(), d.layout()}) {
    cublasLtMatrixLayout_t layout = nullptr;
    Must(cublasLtMatrixLayoutCreate(&layout, CudaType(matrix.type), Stored(matrix).rows, Stored(matrix).cols,
                                    LeadingDimension(matrix)));
    layouts_.emplace_back(layout);
  }
  cublasLtMatmulPreferenceOpaque_t preference;
  Must(cublasLtMatmulPreferenceInit(&preference));
  Must(cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &kWorkspaceBytes,
                                            sizeof kWorkspaceBytes));
  int found = 0;
  candidates_.resize(kMostCandidates);
  Must(cublasLtMatmulAlgoGetHeuristic(TheLibrary().handle, description, layouts_[0].get(), layouts_[1].get(),
                                      layouts_[2].get(), layouts_[2].get(), &preference, kMostCandidates,
                                      candidates_.data(), &found));
  CHECK_GT(found, 0);
  candidates_.resize(found);
}

void LtMatmul::Run(int candidate, const Operands& operands, cudaStream_t stream) const {
  static constexpr std::array<float, 2> kFloats = {1, 0};
  static constexpr std::array<double, 2> kDoubles = {1, 0};
  const auto [a, b, d] = ForColumnMajorResult(operands);
  auto scalar = [&](int i) { return a.type == DType::kF64 ? static_cast<const void*>(&kDoubles[i]) : &kFloats[i]; };
  Must(cublasLtMatmul(TheLibrary().handle, description_.get(), scalar(0), a.data, layouts_[0].get(), b.data,
                      layouts_[1].get(), scalar(1), d.data, layouts_[2].get(), d.data, layouts_[2].get(),
                      &candidates_[candidate].algo, TheLibrary().workspace, kWorkspaceBytes, stream));
}

GroupedMatmul::GroupedMatmul(std::span<const Operands> group)
    : type_(group[0].a.type),
      sizes_(group.size(), 1),
      ones_(group.size(), 1),
      zeros_(group.size(), 0),
      pointers_(testing::AllocatePoisoned(3 * std::ssize(group) * int64_t{sizeof(void*)})) {
  cublasHandle_t handle = nullptr;
  Must(cublasCreate(&handle));
  handle_.reset(handle);
  std::vector<const void*> pointers(3 * group.size());
  for (size_t i = 0; i < group.size(); ++i) {
    const auto [a, b, d] = ForColumnMajorResult(group[i]);
    op_a_.push_back(Operation(a));
    op_b_.push_back(Operation(b));
    m_.push_back(static_cast<int>(d.rows));
    n_.push_back(static_cast<int>(d.cols));
    k_.push_back(static_cast<int>(a.cols));
    lda_.push_back(LeadingDimension(a));
    ldb_.push_back(LeadingDimension(b));
    ldd_.push_back(LeadingDimension(d));
    pointers[i] = a.data;
    pointers[group.size() + i] = b.data;
    pointers[2 * group.size() + i] = d.data;
  }
  CHECK_EQ(cudaMemcpy(pointers_.get(), static_cast<const void*>(pointers.data()), pointers.size() * sizeof(void*),
                      cudaMemcpyDefault),
           cudaSuccess);
}

void GroupedMatmul::Run(cudaStream_t stream) const {
  const int count = static_cast<int>(sizes_.size());
  void** pointers = reinterpret_cast<void**>(pointers_.get());
  Must(cublasSetStream(handle_.get(), stream));
  Must(cublasSetWorkspace(handle_.get(), TheLibrary().workspace, kWorkspaceBytes));
  Must(cublasGemmGroupedBatchedEx(handle_.get(), op_a_.data(), op_b_.data(), m_.data(), n_.data(), k_.data(),
                                  ones_.data(), pointers, CudaType(type_), lda_.data(), pointers + count,
                                  CudaType(type_), ldb_.data(), zeros_.data(), pointers + count + count,
                                  CudaType(type_), ldd_.data(), count, sizes_.data(), CUBLAS_COMPUTE_32F));
}

}  // namespace gemmserve::bench
