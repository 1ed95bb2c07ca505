// One call of Multiply: the request for each of its blocks, and the place for each answer.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/catalog.h"
#include "client/cpp/loans.h"
#include "client/cpp/matmul.h"
#include "tensor/promotion.h"

namespace gemmserve {

// The array that `allocate` makes, if it is what was asked for.
absl::StatusOr<Array> MakeResult(const Allocator& allocate, DType type, const Shape& shape);

class ProductCall {
 public:
  // `stored` describes `b` if that is a name. The call refers to `options` and `shared`.
  static absl::StatusOr<ProductCall> Make(const Array& a, const Operand& b, std::shared_ptr<const StoredTensor> stored,
                                          const MultiplyOptions& options, const SharedMemory& shared,
                                          int64_t block_bytes);

  int64_t blocks() const { return matmul_.blocks(); }
  const Array& result() const { return d_.array; }

  // Requests insist on the version of stored weights whose shape they were made for. This lets go of that where one
  // version is seen anyway, so that a call need not wait for the weights to stop changing.
  void AcceptAnyVersion();

  // Whether B should be sent once, ahead of the blocks. If so, pass the name that the server gives to UseHeld.
  bool NeedsHold() const { return holds_; }
  v1::HoldOperandRequest HoldRequest() const;
  void UseHeld(LoanName name) { held_ = std::move(name); }

  // Different blocks may be handled at the same time. A request refers to the operands' memory.
  absl::Status FillRequest(int64_t index, v1::MultiplyRequest& request) const;
  // ABORTED if the response is for weights of another shape or type.
  absl::Status Accept(int64_t index, const v1::MultiplyResponse& response) const;

 private:
  struct Matrices {
    Array array;
    Stack stack;  // After any transposition.

    Stack Part(Block::Run run, int64_t first_row, int64_t rows) const;
  };

  static absl::StatusOr<Matrices> Arrange(const Array& array, int64_t rows, int64_t cols, bool transposed);
  absl::Status Encode(const Array& owner, const Stack& part, v1::Matrix& matrix, bool may_share) const;

  const MultiplyOptions* options_ = nullptr;
  const SharedMemory* shared_ = nullptr;
  Matmul matmul_;
  OperandTypes types_{};
  Matrices a_, b_, c_, d_;
  std::string stored_name_;
  std::shared_ptr<const StoredTensor> stored_;
  bool pins_version_ = true;
  bool holds_ = false;
  LoanName held_;
};

}  // namespace gemmserve
