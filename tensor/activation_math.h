// The arithmetic of the activations, for the host in a .cc file and the device in a .cu file. Infinities give the
// limits, and NaN stays NaN.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <numbers>
#include <type_traits>

#include "tensor/activation.h"

#ifdef __CUDACC__
#define GEMMSERVE_INLINE __device__ __forceinline__
#else
#define GEMMSERVE_INLINE inline
#endif

namespace gemmserve {
namespace activation_internal {

// Highest power first.
GEMMSERVE_INLINE float Polynomial(float x, std::initializer_list<float> coefficients) {
  float sum = *coefficients.begin();
  for (const float* next = coefficients.begin() + 1; next != coefficients.end(); ++next) sum = std::fma(sum, x, *next);
  return sum;
}

// On the device these two are one instruction each, good to 2 units in the last place. On the host nothing for float
// calls the C library, so that loops can be vectorised.
GEMMSERVE_INLINE float Exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  // Adding this leaves the nearest integer, with an exponent's bias, in the low bits. At the ends that gives 0 and Inf.
  constexpr float kRounder = 0x1.8p23F + 127;
  x = x < -127 ? -127 : x > 128 ? 128 : x;
  const float rounded = x + kRounder;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(rounded) << 23) *
         Polynomial(x - (rounded - kRounder), {1.52527338e-05F, 1.54035304e-04F, 1.33335581e-03F, 9.61812911e-03F,
                                               5.55041087e-02F, 0.240226507F, std::numbers::ln2_v<float>, 1});
#endif
}

GEMMSERVE_INLINE float Reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

// Unlike fmax, keeps a NaN.
template <typename T>
GEMMSERVE_INLINE T AtLeast(T x, T least) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(least));
    return x;
  }
#endif
  return x < least ? least : x;
}

// As fmin, for a `most` that is a number.
template <typename T>
GEMMSERVE_INLINE T AtMost(T x, T most) {
#ifdef __CUDA_ARCH__
  return std::fmin(x, most);
#else
  return x < most ? x : most;
#endif
}

GEMMSERVE_INLINE float Sigmoid(float x) { return Reciprocal(1 + Exp2(x * -std::numbers::log2e_v<float>)); }
GEMMSERVE_INLINE double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

template <typename T>
GEMMSERVE_INLINE T Tanh(T x) {
#ifndef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, float>) {
    // Near 0 the difference would cancel, and a Padé approximant is good to the last bit.
    const float near = x * Polynomial(x * x, {1, 105, 945}) / Polynomial(x * x, {15, 420, 945});
    return std::abs(x) < 0.75F ? near : std::copysign(1 - 2 * Sigmoid(-2 * std::abs(x)), x);
  }
#endif
  return std::tanh(x);
}

// The normal distribution's mass beyond t, from 0 to 40. Its logarithm is smooth, so in FP32 a polynomial for that,
// fitted to the error of GELU, takes half the instructions of erff.
GEMMSERVE_INLINE float Tail(float t) {
  return Exp2(Polynomial(t, {-4.30228431e-09F, 2.04908631e-07F, -3.86985266e-06F, 3.61577149e-05F, -1.50395921e-04F,
                             -2.39185756e-04F, 7.19791418e-03F, -5.25818542e-02F, -0.459184229F, -1.15110731F, -1}));
}
GEMMSERVE_INLINE double Tail(double t) { return std::erfc(t * (std::numbers::sqrt2 / 2)) / 2; }

}  // namespace activation_internal

template <Activation kActivation, typename T>
GEMMSERVE_INLINE T Activate(T x) {
  using activation_internal::AtLeast;
  using activation_internal::Sigmoid;
  // Here the sigmoid is 0, and -Inf times that would be NaN.
  constexpr T kFarLeft = -1000;
  if constexpr (kActivation == Activation::kRelu) {
    return AtLeast<T>(x, 0);
  } else if constexpr (kActivation == Activation::kGelu) {
    const T t = activation_internal::AtMost<T>(std::abs(x), 40);
    return std::fma(-t, activation_internal::Tail(t), AtLeast<T>(x, 0));
  } else if constexpr (kActivation == Activation::kGeluTanh) {
    constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    x = AtLeast(x, kFarLeft);
    return x * Sigmoid(x * std::fma(x * x, static_cast<T>(0.044715 * kLinear), static_cast<T>(kLinear)));
  } else if constexpr (kActivation == Activation::kSilu) {
    return AtLeast(x, kFarLeft) * Sigmoid(x);
  } else if constexpr (kActivation == Activation::kSigmoid) {
    return Sigmoid(x);
  } else {
    return activation_internal::Tanh(x);
  }
}

// Calls `body(f)`, where f(x) applies `activation`, unless that is kNone.
template <typename Body>
GEMMSERVE_INLINE void WithActivation(Activation activation, Body body) {
  switch (activation) {
    case Activation::kNone:
      return;
    case Activation::kRelu:
      return body([](auto x) { return Activate<Activation::kRelu>(x); });
    case Activation::kGelu:
      return body([](auto x) { return Activate<Activation::kGelu>(x); });
    case Activation::kGeluTanh:
      return body([](auto x) { return Activate<Activation::kGeluTanh>(x); });
    case Activation::kSilu:
      return body([](auto x) { return Activate<Activation::kSilu>(x); });
    case Activation::kSigmoid:
      return body([](auto x) { return Activate<Activation::kSigmoid>(x); });
    case Activation::kTanh:
      return body([](auto x) { return Activate<Activation::kTanh>(x); });
  }
}

}  // namespace gemmserve
