// The constants of the cost models, in clocks, and the arithmetic that the models share.
//
// They describe the kernels, not any shapes. bench/kernels/fit_costs.cc fits them to timings from a Hopper GPU.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/problem.h"

namespace gemmserve::kernels {

struct KernelCosts {
  double launch;
  double tile;         // Starting one.
  double block;        // The latency of a block of K,
  double fragment;     // and what each of a warp's m16n8 fragments adds to it.
  double patch;        // The latency of storing 16 x 32 elements.
  double slowdown;     // Against the peak rate of the tensor cores.
  double issue_share;  // The part of a tile's latency during which it keeps the SM from other tiles.
};

// Of all the tiled kernels.
struct SharedCosts {
  double tma_patch;
  double slab_patch;
  double column_major_patch;          // In addition.
  double l2_bytes_per_clock;          // Into one SM.
  double crowded_l2_bytes_per_clock;  // Into each, while all load.
  double memory_latency;
  double cluster_launch;
  double cluster_tile;  // Two thread blocks in step wait for each other's stores.
  double pack_launch;
  double pack_passes;  // Over A.
};

// Of the launch that adds up splits of K.
struct ReduceCosts {
  double launch;
  double split;
};

// A step is one element of a shallow thread's run, or one load of a dot thread.
struct PlainCosts {
  double launch;
  double tile;  // Latencies: of starting one,
  double step;
  double depth_step;  // and what each element of a shallow K, or column of a dot tile, adds to a step.
  double issue_tile;  // How long a warp keeps its SM from other work.
  double issue_depth_step;
  double sector;
  double resident;        // Tiles that an SM works on at once.
  double trip;            // The latency of the loads that a dot thread has in flight together.
  double trade;           // An element that goes to another lane, as a share of a load.
  double crowded_sector;  // From the L2, while all SMs load.
};

struct FewRowsCosts {
  double launch;
  double crowd;  // What a launch on every SM adds to that.
  double tile;
  double chunk;          // Packing a chunk of A,
  double strided_chunk;  // and more if it is not one load.
  double fragment;       // A block of K for 8 columns, of which the warps take several at once.
  double block;          // The latency of a block of K within its split.
  double split;
  double neighbour;  // The share of a tile's time that another on the same SM adds to it.
};

struct CostModel {
  KernelCosts wgmma, wgmma_f32, mma, any_layout, any_layout_f32;
  SharedCosts shared;
  ReduceCosts reduce;
  PlainCosts shallow, dot, short_dot;
  FewRowsCosts few_rows, few_rows_f32;
};

inline constexpr CostModel kFittedCosts = {
    .wgmma = {3100, 810, 86, 11, 910, 1.1, 0.43},
    .wgmma_f32 = {4300, 240, 330, 34, 1400, 1, 0.5},
    .mma = {2900, 650, 390, 13, 1700, 1.4, 0.41},
    .any_layout = {1400, 950, 480, 80, 710, 1.7, 0.68},
    .any_layout_f32 = {3400, 870, 670, 170, 380, 1.7, 0.93},
    .shared = {170, 270, 52, 75, 41, 2100, 760, 2000, 1700, 2.4},
    .reduce = {4000, 150},
    .shallow = {1800, 31, 31, 2.4, 110, 0.64, 1.7, 5.5, 0, 0, 0},
    .dot = {15, 1800, 0, 15, 120, 1.9, 0.61, 2.3, 680, 0.59, 1.1},
    .short_dot = {1900, 1300, 7.8, 0, 39, 2.8, 0, 1.2, 0, 0, 0},
    .few_rows = {84, 1700, 1800, 2, 0, 8.2, 120, 120, 0.7},
    .few_rows_f32 = {0, 2600, 3800, 1.7, 1.5, 62, 22, 0, 0},
};

// The larger of two times, or somewhat more where they are close.
inline double Overlapped(double first, double second) {
  return std::sqrt(std::sqrt(first * first * first * first + second * second * second * second));
}

// Planning is on the path of every batch, so a few problems stand for a large group. Calls `add(problem, weight)`.
void ForSamples(std::span<const Problem> group, auto add) {
  const size_t samples = std::min<size_t>(group.size(), 4);
  for (size_t i = 0; i < samples; ++i) {
    add(group[i * group.size() / samples], static_cast<double>(group.size()) / static_cast<double>(samples));
  }
}

}  // namespace gemmserve::kernels
