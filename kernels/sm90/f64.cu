// wgmma has no FP64, so Hopper runs the mma.sync kernel, with an instruction of twice the rate of Ampere's.
#include <cute/arch/mma_sm90.hpp>

#include "kernels/sm80/gemm.cuh"

namespace gemmserve::kernels {
namespace {

struct Fp64Math : sm80::Fp64Math {
  static __device__ __forceinline__ void Mma(double* d, const A& a, const B& b) {
    cute::SM90::MMA_16x8x8_F64F64F64F64_TN::fma(d[0], d[1], d[2], d[3], a.top.x, a.bottom.x, a.top.y, a.bottom.y, b.x,
                                                b.y, d[0], d[1], d[2], d[3]);
  }
};

}  // namespace

Entry HopperFp64Entry(int variant) { return sm80::EntryFor<DType::kF64, Fp64Math>(variant); }

}  // namespace gemmserve::kernels
