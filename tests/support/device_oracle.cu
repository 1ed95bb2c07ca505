#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "tests/support/device_oracle.h"
#include "tests/support/error_bound.h"

namespace gemmserve::testing {
namespace {

constexpr int kGrid = 2048;
constexpr int kThreads = 256;

__device__ Verdict verdict;

template <typename Body>
__device__ void ForEachIndex(int64_t count, Body body) {
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += kGrid * kThreads) body(i);
}

template <typename Body>
__device__ void ForEachElement(const Layout& layout, Body body) {
  ForEachIndex(layout.rows * layout.cols, [&](int64_t i) {
    layout.row_major() ? body(i / layout.cols, i % layout.cols) : body(i % layout.rows, i / layout.rows);
  });
}

__device__ double Read(const ConstView& matrix, int64_t row, int64_t col) {
  if (row >= matrix.rows || col >= matrix.cols) return 0;
  const std::byte* at = matrix.At(row, col);
  if (matrix.type == DType::kF16) return __half2float(*reinterpret_cast<const __half*>(at));
  if (matrix.type == DType::kBF16) return __bfloat162float(*reinterpret_cast<const __nv_bfloat16*>(at));
  return matrix.type == DType::kF32 ? *reinterpret_cast<const float*>(at) : *reinterpret_cast<const double*>(at);
}

__device__ uint64_t Mix(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

// NOLINTNEXTLINE(google-runtime-int): the type that atomicAdd takes.
__device__ bool CountWrong() { return atomicAdd(reinterpret_cast<unsigned long long*>(&verdict.wrong), 1) == 0; }

__global__ void FillKernel(View matrix, Fill fill, uint64_t seed) {
  ForEachElement(matrix, [&](int64_t row, int64_t col) {
    const uint64_t bits = Mix(Mix(Mix(seed + 1) + row) + col);
    const double value = fill == Fill::kIntegers ? static_cast<double>(bits % 7) - 3
                                                 : normcdfinv((static_cast<double>(bits >> 12) + 0.5) * 0x1p-52);
    std::byte* at = matrix.At(row, col);
    if (matrix.type == DType::kF16) *reinterpret_cast<__half*>(at) = value;
    if (matrix.type == DType::kBF16) *reinterpret_cast<__nv_bfloat16*>(at) = value;
    if (matrix.type == DType::kF32) *reinterpret_cast<float*>(at) = value;
    if (matrix.type == DType::kF64) *reinterpret_cast<double*>(at) = value;
  });
}

// A thread block takes 64 x 64 elements at a time, and a thread 4 x 4 of them.
__global__ void VerifyKernel(Product p) {
  __shared__ double a[16][65];
  __shared__ double b[16][65];
  const int x = threadIdx.x % 16;
  const int y = threadIdx.x / 16;
  const int64_t across = CeilDiv(p.d.cols, 64);
  double squared_error = 0;
  double squared_norm = 0;
  for (int64_t tile = blockIdx.x; tile < CeilDiv(p.d.rows, 64) * across; tile += kGrid) {
    const int64_t top = tile / across * 64 + y;
    const int64_t left = tile % across * 64;
    double sums[4][4] = {};
    double magnitudes[4][4] = {};
    for (int64_t k = 0; k < p.a.cols; k += 16) {
      __syncthreads();
      for (int i = 0; i < 4; ++i) {
        a[x][y + 16 * i] = Read(p.a, top + 16 * i, k + x);
        b[x][y + 16 * i] = Read(p.b, k + x, left + y + 16 * i);
      }
      __syncthreads();
      for (int step = 0; step < 16; ++step) {
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          const double factor = a[step][y + i / 4 * 16];
          const double other = b[step][x + i % 4 * 16];
          sums[i / 4][i % 4] = fma(factor, other, sums[i / 4][i % 4]);
          magnitudes[i / 4][i % 4] = fma(fabs(factor), fabs(other), magnitudes[i / 4][i % 4]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int64_t row = top + i / 4 * 16;
      const int64_t col = left + x + i % 4 * 16;
      if (row >= p.d.rows || col >= p.d.cols) continue;
      const double addend = p.beta != 0 ? p.beta * Read(p.c, row, col) : 0;
      const double exact = p.alpha * sums[i / 4][i % 4] + addend;
      const double magnitude = p.exact ? 0 : fabs(p.alpha) * magnitudes[i / 4][i % 4] + fabs(addend);
      const double actual = Read(p.d, row, col);
      squared_error += (actual - exact) * (actual - exact);
      squared_norm += exact * exact;
      if (!IsWithinBound(actual, exact, magnitude, p.a.cols, p.sum_type, p.d.type) && CountWrong()) {
        verdict.row = row;
        verdict.col = col;
        verdict.actual = actual;
        verdict.exact = exact;
      }
    }
  }
  if (squared_norm != 0 || squared_error != 0) {
    atomicAdd(&verdict.squared_error, squared_error);
    atomicAdd(&verdict.squared_norm, squared_norm);
  }
}

__global__ void DifferenceKernel(ConstView left, ConstView right) {
  ForEachElement(left, [&](int64_t row, int64_t col) {
    bool differs = false;
    for (int i = 0; i < SizeOf(left.type); ++i) differs |= left.At(row, col)[i] != right.At(row, col)[i];
    if (differs) CountWrong();
  });
}

__global__ void StrayKernel(const std::byte* begin, const std::byte* end, ConstView matrix, std::byte poison) {
  ForEachIndex(end - begin, [&](int64_t i) {
    const int64_t offset = begin + i - matrix.data;
    const bool inside = offset >= 0 && offset < matrix.span_bytes() &&
                        offset / SizeOf(matrix.type) % matrix.line_stride() < matrix.line_length();
    if (!inside && begin[i] != poison) CountWrong();
  });
}

__global__ void ReadKernel(const uint4* data, int64_t count) {
  unsigned bits = 0;
  ForEachIndex(count, [&](int64_t i) { bits ^= __ldcg(data + i).x; });
  if (bits == 0x9e3779b9) verdict.row = bits;  // Keeps the loads.
}

// A failure of CUDA counts as a wrong element.
template <typename... Args>
Verdict Judge(void (*kernel)(Args...), std::type_identity_t<Args>... args) {
  Verdict result;
  cudaDeviceSynchronize();
  cudaMemcpyToSymbol(verdict, &result, sizeof result);
  kernel<<<kGrid, kThreads>>>(args...);
  if (cudaPeekAtLastError() != cudaSuccess || cudaMemcpyFromSymbol(&result, verdict, sizeof result) != cudaSuccess) {
    result = {.wrong = 1, .row = -1, .col = -1, .squared_error = NAN};
  }
  return result;
}

}  // namespace

void FillMatrix(const View& matrix, Fill fill, uint64_t seed) { FillKernel<<<kGrid, kThreads>>>(matrix, fill, seed); }

Verdict Verify(const Product& product) { return Judge(VerifyKernel, product); }

int64_t CountDifferences(const ConstView& left, const ConstView& right) {
  return Judge(DifferenceKernel, left, right).wrong;
}

int64_t CountStrayWrites(const std::byte* begin, const std::byte* end, const ConstView& matrix, std::byte poison) {
  return Judge(StrayKernel, begin, end, matrix, poison).wrong;
}

void ReadThrough(const std::byte* data, int64_t bytes) {
  ReadKernel<<<kGrid, kThreads>>>(reinterpret_cast<const uint4*>(data), bytes / sizeof(uint4));
}

}  // namespace gemmserve::testing
