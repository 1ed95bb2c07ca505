#include "kernels/sm90/gemm.cuh"

template gemmserve::kernels::Entry gemmserve::kernels::WgmmaEntry<gemmserve::DType::kF32>(int);
