// The kernels that work on whole rows of sums. Each takes a Table of the task type named beside it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/task.h"

namespace gemmserve::kernels {

// Divides each row of `sums` by its length. `d` may be `sums`.
struct NormalizeTask {
  Strided<const std::byte> sums;
  Strided<std::byte> d;
  int m;
  int n;

  static constexpr int kThreads = 256;
  // It follows from N alone, so the order of a row's sum does too.
  constexpr int threads_per_row() const { return n <= 2048 ? 32 : kThreads; }
};
Entry NormalizeEntry(DType sum_type);

// Finds the k largest of the `count` scores of each row, with a thread block for each row.
struct SelectTask {
  Strided<const std::byte> scores;
  const int64_t* groups;  // If not null, the scores are those of these groups of columns, as in Problem.
  Strided<std::byte> d;   // Takes the values, unless it has no data.
  int64_t* indices;
  std::byte* spill;  // `capacity` ranks for each row, or null if they are in dynamic shared memory.
  int count;
  int n;  // Columns from here on, in the last group, do not exist.
  int k;
  int capacity;  // A power of two above k.

  static constexpr int kThreads = 512;
  static constexpr int64_t RankBytes(DType sum_type) { return 2 * SizeOf(sum_type); }
};
Entry SelectEntry(DType sum_type);

}  // namespace gemmserve::kernels
