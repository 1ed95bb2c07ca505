// cuBLAS, set up to do its best. Aborts on errors.
#pragma once

#include <cublasLt.h>
#include <cublas_v2.h>

#include <memory>
#include <span>
#include <vector>

#include "kernels/runtime.h"
#include "tensor/matrix.h"

namespace gemmserve::bench {

// D = A * B.
struct Operands {
  ConstView a;
  ConstView b;
  View d;
};

// cuBLASLt for one combination of shapes and layouts, with 32 MiB of workspace.
class LtMatmul {
 public:
  explicit LtMatmul(const Operands& like);

  // How many algorithms the heuristic offers.
  int candidates() const { return static_cast<int>(candidates_.size()); }
  void Run(int candidate, const Operands& operands, cudaStream_t stream) const;

 private:
  using Description = std::unique_ptr<cublasLtMatmulDescOpaque_t, kernels::Releaser<cublasLtMatmulDescDestroy>>;
  using MatrixLayout = std::unique_ptr<cublasLtMatrixLayoutOpaque_t, kernels::Releaser<cublasLtMatrixLayoutDestroy>>;

  Description description_;
  std::vector<MatrixLayout> layouts_;
  std::vector<cublasLtMatmulHeuristicResult_t> candidates_;
};

// cublasGemmGroupedBatchedEx on fixed operands.
class GroupedMatmul {
 public:
  explicit GroupedMatmul(std::span<const Operands> group);
  void Run(cudaStream_t stream) const;

 private:
  std::unique_ptr<cublasContext, kernels::Releaser<cublasDestroy>> handle_;
  DType type_;
  std::vector<cublasOperation_t> op_a_, op_b_;
  std::vector<int> m_, n_, k_, lda_, ldb_, ldd_, sizes_;
  std::vector<float> ones_, zeros_;
  kernels::DeviceMemory pointers_;
};

}  // namespace gemmserve::bench
