#include "client/cpp/product_call.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

// A block in shared memory costs no message, so it is limited only by what a server without a GPU can stage.
constexpr int64_t kSharedBlockFactor = 8;
constexpr int64_t kIndexBytes = sizeof(int64_t);

absl::StatusOr<IndexArray> MakeIndices(const IndexAllocator& allocate, const Shape& shape) {
  ABSL_ASSIGN_OR_RETURN(IndexArray indices, allocate ? allocate(shape) : IndexArray::Allocate(shape));
  if (indices.shape == shape) return indices;
  return absl::InvalidArgumentError(absl::StrCat("the indices need an array of shape ", FormatShape(shape)));
}

}  // namespace

absl::StatusOr<Array> MakeResult(const Allocator& allocate, DType type, const Shape& shape) {
  ABSL_ASSIGN_OR_RETURN(Array array, allocate ? allocate(type, shape) : Array::Allocate(type, shape));
  if (array.type == type && array.shape == shape && array.order == Order::kRowMajor) return array;
  return absl::InvalidArgumentError(
      absl::StrCat("the result needs an array of ", Name(type), " ", FormatShape(shape), " in C's order"));
}

absl::Status ProductCall::Prepare(const SharedMemory* shared, int64_t block_bytes) {
  const MultiplyOptions& options = work_.options;
  const Array* c = work_.c();
  if (options.beta != 0 && c == nullptr) return absl::InvalidArgumentError("beta is not 0, but there is no C");
  ABSL_RETURN_IF_ERROR(CheckArray(work_.a, "A"));
  ABSL_RETURN_IF_ERROR(c != nullptr ? CheckArray(*c, "C") : absl::OkStatus());
  ABSL_RETURN_IF_ERROR(chain_.Resolve(work_, lookups_));

  Matmul& matmul = chain_.matmul();
  const int64_t m = matmul.m();
  ABSL_ASSIGN_OR_RETURN(const Array d, MakeResult(options.allocate, chain_.result_type(), matmul.result()));
  ABSL_ASSIGN_OR_RETURN(a_, Matrices::Of(work_.a, m, matmul.k(), options.transpose_a, shared));
  ABSL_ASSIGN_OR_RETURN(d_, Matrices::Of(d, m, matmul.result_cols(), false, shared));
  int64_t row_bytes = matmul.k() * SizeOf(work_.a.type) + matmul.result_cols() * SizeOf(d.type);
  if (c != nullptr) {
    // A C of two dimensions that stands for a stack of rows or columns is read as that.
    ABSL_ASSIGN_OR_RETURN(const Array ordered, (c->shape == Shape{m, matmul.n()}) ? *c : InRowMajorOrder(*c));
    ABSL_ASSIGN_OR_RETURN(c_, Matrices::Of(ordered, m, matmul.n(), false, shared));
    row_bytes += matmul.n() * SizeOf(c->type);
  }
  if (chain_.top_k() != 0) {
    ABSL_ASSIGN_OR_RETURN(indices_, MakeIndices(options.allocate_indices, d.shape));
    row_bytes += matmul.result_cols() * kIndexBytes;
  }
  const bool in_place = a_.is_shared() && d_.is_shared() && !indices_;
  const Array* b = std::get_if<Array>(&work_.b);
  const int64_t b_bytes = b != nullptr ? matmul.k() * matmul.n() * SizeOf(b->type) : 0;
  const int64_t factor = in_place ? kSharedBlockFactor : 1;
  matmul.Cut(row_bytes, factor * b_bytes, factor * block_bytes);
  chain_.ChooseHeld(block_bytes);
  return absl::OkStatus();
}

void ProductCall::AcceptAnyVersion() {
  // Weights of another shape would make the server write beyond a result in shared memory.
  pins_versions_ = blocks() > 1 || d_.is_shared();
}

absl::Status ProductCall::FillRequest(int64_t index, v1::MultiplyRequest& request) const {
  const MultiplyOptions& options = work_.options;
  const Block block = chain_.matmul().block(index);
  ABSL_RETURN_IF_ERROR(a_.Encode(a_.Part(block.a, block.first_row, block.rows), *request.mutable_a()));
  ABSL_RETURN_IF_ERROR(chain_.Fill(block, pins_versions_, request));
  if (work_.c() != nullptr) {
    v1::Layer& layer = *request.mutable_layers(0);
    layer.set_beta(options.beta);
    ABSL_RETURN_IF_ERROR(c_.Encode(c_.Part(block.c, block.first_row, block.rows), *layer.mutable_c()));
  }
  if (options.output_type) request.set_output_type(wire::Encode(*options.output_type));
  request.set_precision(options.precision);
  request.set_priority(options.priority);
  d_.Locate(d_.Part(block.d, block.first_row, block.rows), [&] { return request.mutable_output_shared(); });
  return absl::OkStatus();
}

absl::Status ProductCall::Accept(int64_t index, const v1::MultiplyResponse& response) const {
  const Block block = chain_.matmul().block(index);
  const Stack d = d_.Part(block.d, block.first_row, block.rows);
  const int64_t size = SizeOf(d.first.type);
  const int64_t data_bytes = d_.is_shared() ? 0 : d.span_bytes();
  const int64_t index_bytes = indices_ ? d.span_bytes() / size * kIndexBytes : 0;
  const v1::Matrix& matrix = response.d();
  if (matrix.type() != wire::Encode(d.first.type) || matrix.rows() != d.first.rows || matrix.cols() != d.first.cols ||
      std::cmp_not_equal(matrix.data().size(), data_bytes) ||
      std::cmp_not_equal(response.indices().size(), index_bytes)) {
    return absl::AbortedError("the result does not have the shape and type that were expected");
  }
  wire::CopyCord(matrix.data(), d.first.data, data_bytes);
  if (!indices_) return absl::OkStatus();
  int64_t* indices = indices_->data.get() + (d.first.data - d_.array().data.get()) / size;
  wire::CopyCord(response.indices(), reinterpret_cast<std::byte*>(indices), index_bytes);
  return absl::OkStatus();
}

}  // namespace gemmserve
