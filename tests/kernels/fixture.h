// Runs a kernel test as each kind of GPU that the one at hand can stand in for.
#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/gemm.h"
#include "tests/support/device_matrix.h"

namespace gemmserve::testing {

// How a matrix lies in memory.
struct Storage {
  Order order = Order::kRowMajor;
  bool aligned = true;  // Otherwise its start and its leading dimension are odd.
};
inline constexpr Storage kOddRows{Order::kRowMajor, false};
inline constexpr Storage kColumns{Order::kColumnMajor, true};
inline constexpr Storage kOddColumns{Order::kColumnMajor, false};

struct Spec {
  DType type;
  int64_t m;
  int64_t n;
  int64_t k;
  Fill fill = Fill::kIntegers;
  std::optional<DType> operands;  // The type in which A and B are given. The default is `type`, as for `output`.
  std::optional<DType> output;
  Storage a;
  Storage b;
  Storage c;
  Storage d;
  double alpha = 1;
  double beta = 0;  // With 0, C is all NaN.
  uint64_t seed = 1;
};

// One problem with its memory.
struct Case {
  Case(const kernels::Device& device, const Spec& spec);

  // To be called after B has been changed.
  void Repack(const kernels::Device& device) { weights = DeviceWeights(device, b.view(), spec.type); }
  kernels::Problem problem() const;
  // Every element is within its bound, or exact for integers, and nothing else was written.
  ::testing::AssertionResult IsRight() const;

  Spec spec;
  DeviceMatrix a;
  DeviceMatrix b;
  DeviceMatrix c;
  DeviceMatrix d;
  DeviceWeights weights;
};

// The parameter is "sm90", "sm80", or "ada" for sm80 within Ada's shared memory.
class KernelTest : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  // With a poisoned workspace, which it checks for overruns.
  void Launch(const kernels::Plan& plan) const;
  void Launch(std::span<const kernels::Problem> problems) const { Launch(kernels::MakePlan(device_, problems)); }
  void Launch(const Case& one) const { Launch(std::vector{one.problem()}); }

  // Runs `cases` as one group under each tiling, expects them to be right, and returns the tilings.
  std::vector<kernels::Tiling> ExpectRightUnderEveryTiling(std::span<const Case> cases) const;
  void ExpectRightUnderEveryTiling(const Case& one) const { ExpectRightUnderEveryTiling({&one, 1}); }

  kernels::Device device_;
};

#define INSTANTIATE_FOR_EACH_GPU(suite)                                         \
  INSTANTIATE_TEST_SUITE_P(As, suite, ::testing::Values("sm90", "sm80", "ada"), \
                           [](const auto& gpu) { return gpu.param; })

}  // namespace gemmserve::testing
