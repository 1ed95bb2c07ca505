// The work that an engine is given.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <tuple>

#include "absl/container/inlined_vector.h"
#include "tensor/activation.h"
#include "tensor/matrix.h"

namespace gemmserve {

// A stack of K x N matrices in the form that an engine multiplies by. It must not outlive its engine.
class Weights {
 public:
  virtual ~Weights() = default;
};

// D = activation(alpha * A * B + beta * C + bias), and then each row over its length if `normalize`.
struct Arithmetic {
  DType type = DType::kF32;    // In which the product is taken.
  DType result = DType::kF32;  // Of D.
  double alpha = 1;
  double beta = 0;
  Activation activation = Activation::kNone;
  bool normalize = false;

  auto key() const {
    return std::tuple(type, result, std::bit_cast<uint64_t>(alpha), std::bit_cast<uint64_t>(beta), activation,
                      normalize);
  }
};

// Matrix `index` of `weights`, or else `matrix` itself, in staging memory. `matrix` always has the shape.
struct Parameter {
  ConstView matrix;
  const Weights* weights = nullptr;
  int64_t index = 0;
};

struct ProductLayer : Arithmetic {
  Parameter b;
  std::optional<Parameter> bias;  // One column. As weights, it was loaded for products in SumType(type).
};

// Some rows of a request, in staging or pinned memory.
struct Rows {
  ConstView a;
  absl::InlinedVector<ConstView, 1> c;  // For each layer. Without data if its beta is 0.
  View d;
  int64_t* indices = nullptr;  // If not null, `d` takes each row's d.cols largest values, and this their columns.
};

// The rows of `parts`, stacked, go through each layer in turn. If there are several parts, all are row-major, and they
// agree in their types and widths, except for the width of a top-k.
struct Product {
  absl::InlinedVector<ProductLayer, 1> layers;
  absl::InlinedVector<Rows, 1> parts;

  bool has_top_k() const { return parts[0].indices != nullptr; }

  int64_t rows() const {
    int64_t count = 0;
    for (const Rows& part : parts) count += part.a.rows;
    return count;
  }

  // Of the widest D.
  int64_t cols() const {
    int64_t most = 0;
    for (const Rows& part : parts) most = std::max(most, part.d.cols);
    return most;
  }
};

}  // namespace gemmserve
