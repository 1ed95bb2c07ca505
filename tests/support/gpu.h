// For tests that need a GPU.
#pragma once

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <cstdlib>

namespace gemmserve::testing {

// Call it from SetUp. Without a GPU the test is skipped, or fails if GEMMSERVE_REQUIRE_GPU is set.
inline void RequireGpu() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess && count > 0) return;
  if (std::getenv("GEMMSERVE_REQUIRE_GPU") != nullptr) FAIL() << "no GPU was found";
  GTEST_SKIP() << "needs a GPU";
}

inline bool MayContinue() { return !::testing::Test::IsSkipped() && !::testing::Test::HasFatalFailure(); }

}  // namespace gemmserve::testing
