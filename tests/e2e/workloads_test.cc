// The large reference workloads, at their real size, through the client and the service. The "tile" and "strided" ones
// are in conformance_test.cc.
#include <cuda_runtime_api.h>

#include "tests/e2e/served.h"
#include "tests/support/device_matrix.h"

namespace gemmserve::testing {
namespace {

using enum DType;

class WorkloadsTest : public Served, public ::testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override { Start(GetParam(), 256); }

  static Array ToHost(const DeviceMatrix& matrix) {
    const View& view = matrix.view();
    Array array = Array::Allocate(view.type, {view.rows, view.cols}, view.order()).value();
    EXPECT_EQ(cudaMemcpy(array.data.get(), view.data, array.bytes(), cudaMemcpyDefault), cudaSuccess);
    return array;
  }

  // Every element is compared with FP64, on the GPU.
  Verdict Run(DType type, int64_t m, int64_t n, int64_t k, Order order, MultiplyOptions options) {
    const DeviceMatrix a(Layout::Of(type, m, k, order), Fill::kNormal, 1);
    const DeviceMatrix b(Layout::Of(type, k, n, order), Fill::kNormal, 2);
    const DeviceMatrix c(Layout::Of(type, options.beta != 0 ? m : 0, n, order), Fill::kNormal, 3);
    options.c = ToHost(c);
    const Array result = client_->Multiply(ToHost(a), ToHost(b), options).value();
    const DeviceMatrix d(Layout::Of(result.type, m, n));
    EXPECT_EQ(cudaMemcpy(d.view().data, result.data.get(), result.bytes(), cudaMemcpyDefault), cudaSuccess);
    return Verify({a.view(), b.view(), c.view(), d.view(), options.alpha, options.beta});
  }
};

TEST_P(WorkloadsTest, Tall) {
  EXPECT_EQ(Run(kF16, 327664, 1536, 512, Order::kRowMajor, {.output_type = kF32}).wrong, 0);
}

TEST_P(WorkloadsTest, Square) {
  EXPECT_EQ(Run(kF16, 4096, 4096, 4096, Order::kRowMajor, {.alpha = 0.5, .beta = -2}).wrong, 0);
}

TEST_P(WorkloadsTest, Fp32) {
  const Verdict verdict = Run(kF32, 10240, 8192, 4096, Order::kColumnMajor, {});
  EXPECT_EQ(verdict.wrong, 0);
  EXPECT_LT(std::sqrt(verdict.squared_error / verdict.squared_norm), 4e-7);
}

INSTANTIATE_TEST_SUITE_P(On, WorkloadsTest, ::testing::Values("cuda", "sm80"),
                         [](const auto& engine) { return engine.param; });

}  // namespace
}  // namespace gemmserve::testing
