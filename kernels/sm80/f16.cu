#include "kernels/sm80/gemm.cuh"

template gemmserve::kernels::Entry gemmserve::kernels::MmaEntry<gemmserve::DType::kF16>(int);
