// The ways in which a group of problems can be launched.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kernels/problem.h"

namespace gemmserve::kernels {

enum class Kernel : uint8_t { kWgmma, kMma, kShallow, kDot, kFewRows };

struct Tiling {
  Kernel kernel = Kernel::kMma;
  int variant = 0;  // Indexes the kernel's list in tiles.h.
  int rows = 0;
  int cols = 0;
  int threads = 0;
  int shared_bytes = 0;
  int stages = 1;
  bool packs_a = false;

  // For kWgmma only.
  int blocks_per_stage = 1;
  int cluster = 1;
  int thread_blocks_per_sm = 1;
  bool tma_store = false;
};

// Every tiling that computes `group` on `device`. All give the same bits. The problems, at most kMaxGroup and none of
// them empty, agree in type, in the form of B, and in which pass of a top-k they are, if any.
std::vector<Tiling> Tilings(const Device& device, std::span<const Problem> group);

// Such as "pack + wgmma 128x256, 4 stages, cluster".
std::string Describe(const Tiling& tiling);

}  // namespace gemmserve::kernels
