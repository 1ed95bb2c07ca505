// The layers of a call, or its model: what they make of A's shape and type, and their part of each request.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "client/cpp/catalog.h"
#include "client/cpp/matrices.h"
#include "tensor/promotion.h"

namespace gemmserve {

// What a caller asked for.
struct Work {
  Array a;
  Operand b;  // Or the model's name.
  MultiplyOptions options;
  std::optional<int64_t> top_k;
  bool is_model = false;

  // If it is read.
  const Array* c() const { return options.beta != 0 && options.c ? &*options.c : nullptr; }
};

// Refers to the work, and to what the lookups hold.
class Chain {
 public:
  // INVALID_ARGUMENT, with the layer and the shapes, unless everything fits.
  absl::Status Resolve(const Work& work, Lookups& lookups);

  // The first layer's product, with the columns of the call's result.
  Matmul& matmul() { return matmul_; }
  const Matmul& matmul() const { return matmul_; }
  DType result_type() const { return steps_.back().types.result(); }
  // The call's, or else the model's. 0 without either.
  int64_t top_k() const { return top_k_; }

  // Once the product is cut. Small Bs travel with each block, and large ones only if no other block needs them. The
  // rest have to be sent ahead, by Hold.
  void ChooseHeld(int64_t block_bytes);
  bool needs_hold() const;
  absl::Status Hold(Connection& connection, Route route, absl::Time deadline);

  // Sets the layers, all but C, or the model. With `pinned`, they insist on the versions that were looked up.
  absl::Status Fill(const Block& block, bool pinned, v1::MultiplyRequest& request) const;

 private:
  // A B or a bias.
  struct Input {
    const Stored* stored = nullptr;
    const Array* array = nullptr;
    Matrices matrices;  // Of the array.

    DType type() const { return stored != nullptr ? stored->type : array->type; }
    const Shape& shape() const { return stored != nullptr ? stored->shape : array->shape; }
    absl::Status Find(const Operand& operand, StoredKind kind, std::string_view name, Lookups& lookups);
    absl::Status Arrange(int64_t rows, int64_t cols, bool transposed);
    absl::Status Fill(const Stack& part, bool pinned, v1::Operand& operand) const;
  };

  struct Step {
    Input b;
    std::optional<Input> bias;
    bool transpose_b = false;
    double alpha = 1;
    Activation activation = Activation::kNone;
    bool normalize = false;
    OperandTypes types{};
    bool holds = false;
    LoanName held;
  };

  // `layer` is a Layer, or the MultiplyOptions of the first. Returns its columns.
  absl::StatusOr<int64_t> Add(const Operand& b, const auto& layer, int64_t depth, Lookups& lookups);
  absl::Status ShapeFirst(const Step& step);

  const Work* work_ = nullptr;
  Matmul matmul_;
  absl::InlinedVector<Step, 1> steps_;
  int64_t top_k_ = 0;
};

}  // namespace gemmserve
