#include "client/cpp/product_call.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "tensor/convert.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

// A block in shared memory costs no message, so it is limited only by what a server without a GPU can stage.
constexpr int64_t kSharedBlockFactor = 8;

absl::Status CheckArray(const Array& array, std::string_view name) {
  if (CheckedProduct(array.shape, 8) && (array.data != nullptr || array.bytes() == 0)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(name, " is not a valid array of shape ", FormatShape(array.shape)));
}

}  // namespace

absl::StatusOr<Array> MakeResult(const Allocator& allocate, DType type, const Shape& shape) {
  ABSL_ASSIGN_OR_RETURN(Array array, allocate ? allocate(type, shape) : Array::Allocate(type, shape));
  if (array.type == type && array.shape == shape && array.order == Order::kRowMajor) return array;
  return absl::InvalidArgumentError(
      absl::StrCat("the result needs an array of ", Name(type), " ", FormatShape(shape), " in C's order"));
}

Stack ProductCall::Matrices::Part(Block::Run run, int64_t first_row, int64_t rows) const {
  const View first{stack.first.layout(), stack.first.data + run.first * stack.stride_bytes};
  return {first.Rows(first_row, rows), run.count, stack.stride_bytes};
}

absl::StatusOr<ProductCall::Matrices> ProductCall::Arrange(const Array& array, int64_t rows, int64_t cols,
                                                           bool transposed) {
  Matrices matrices{array};
  // In Fortran's order the matrices of a stack are interleaved.
  if (array.shape.size() > 2) {
    ABSL_ASSIGN_OR_RETURN(matrices.array, InRowMajorOrder(array));
  }
  const bool by_columns = array.shape.size() > 1 && transposed != (matrices.array.order == Order::kColumnMajor);
  const Layout layout = Layout::Of(array.type, rows, cols, by_columns ? Order::kColumnMajor : Order::kRowMajor);
  matrices.stack = {{layout, matrices.array.data.get()},
                    layout.empty() ? 1 : array.bytes() / layout.dense_bytes(),
                    layout.dense_bytes()};
  return matrices;
}

absl::StatusOr<ProductCall> ProductCall::Make(const Array& a, const Operand& b,
                                              std::shared_ptr<const StoredTensor> stored,
                                              const MultiplyOptions& options, const SharedMemory& shared,
                                              int64_t block_bytes) {
  const Array* inline_b = std::get_if<Array>(&b);
  const Array* c = options.beta != 0 && options.c ? &*options.c : nullptr;
  if (options.beta != 0 && c == nullptr) return absl::InvalidArgumentError("beta is not 0, but there is no C");
  for (const auto& [array, name] : {std::pair(&a, "A"), {inline_b, "B"}, {c, "C"}}) {
    ABSL_RETURN_IF_ERROR(array != nullptr ? CheckArray(*array, name) : absl::OkStatus());
  }
  ProductCall call;
  call.options_ = &options;
  call.shared_ = &shared;
  call.stored_ = std::move(stored);
  call.types_ = {a.type, inline_b != nullptr ? inline_b->type : call.stored_->type,
                 c != nullptr ? std::optional(c->type) : std::nullopt, options.output_type,
                 options.precision == v1::PRECISION_FAST};
  ABSL_ASSIGN_OR_RETURN(call.matmul_, Matmul::Of(a.shape, options.transpose_a,
                                                 inline_b != nullptr ? inline_b->shape : call.stored_->shape,
                                                 options.transpose_b, c != nullptr ? &c->shape : nullptr));
  const int64_t m = call.matmul_.m();
  const int64_t n = call.matmul_.n();
  const int64_t k = call.matmul_.k();
  const DType type = call.types_.result();
  ABSL_ASSIGN_OR_RETURN(const Array d, MakeResult(options.allocate, type, call.matmul_.result()));
  ABSL_ASSIGN_OR_RETURN(call.a_, Arrange(a, m, k, options.transpose_a));
  ABSL_ASSIGN_OR_RETURN(call.d_, Arrange(d, m, n, false));
  if (c != nullptr) {
    // A C of two dimensions that stands for a stack of rows or columns is read as that.
    ABSL_ASSIGN_OR_RETURN(const Array ordered, (c->shape == Shape{m, n}) ? *c : InRowMajorOrder(*c));
    ABSL_ASSIGN_OR_RETURN(call.c_, Arrange(ordered, m, n, false));
  }

  const int64_t row_bytes = k * SizeOf(a.type) + n * (SizeOf(type) + (c != nullptr ? SizeOf(c->type) : 0));
  const bool in_place = shared.Locate(a.data.get()) && shared.Locate(d.data.get());
  call.matmul_.Cut(row_bytes, in_place ? kSharedBlockFactor * block_bytes : block_bytes);
  if (inline_b == nullptr) {
    call.stored_name_ = std::get<std::string>(b);
    return call;
  }
  ABSL_ASSIGN_OR_RETURN(call.b_, Arrange(*inline_b, k, n, options.transpose_b));
  // A small B travels with each block, and a large one only if there is no other block.
  const int64_t b_bytes = inline_b->bytes();
  call.holds_ = call.blocks() > 0 && b_bytes > (call.blocks() == 1 ? 4 * block_bytes : block_bytes / 8);
  return call;
}

absl::Status ProductCall::Encode(const Array& owner, const Stack& part, v1::Matrix& matrix, bool may_share) const {
  const View& first = part.first;
  const ConstStack dense{
      {Layout::Of(first.type, first.rows, first.cols, first.order())}, part.count, first.dense_bytes()};
  if (may_share && shared_->Locate(first.data)) {
    wire::EncodeLayout({first, part.count, part.stride_bytes}, first.order(), matrix);
    shared_->Locate(first.data, matrix.mutable_shared());
    return absl::OkStatus();
  }
  wire::EncodeLayout(dense, first.order(), matrix);
  if (part.span_bytes() == dense.span_bytes()) {
    matrix.set_data(wire::Alias({owner.data, first.data}, part.span_bytes()));
    return absl::OkStatus();
  }
  // Some rows of a column-major matrix.
  ABSL_ASSIGN_OR_RETURN(const Array gathered, Array::Allocate(first.type, {first.rows, first.cols}, first.order()));
  ConvertMatrix(first, gathered.stack().first);
  matrix.set_data(wire::Alias(gathered.data, gathered.bytes()));
  return absl::OkStatus();
}

void ProductCall::AcceptAnyVersion() {
  // Weights of another shape would make the server write beyond a result in shared memory.
  pins_version_ = blocks() > 1 || shared_->Locate(d_.array.data.get());
}

v1::HoldOperandRequest ProductCall::HoldRequest() const {
  v1::HoldOperandRequest request;
  Encode(b_.array, b_.stack, *request.mutable_b(), false).IgnoreError();  // Whole matrices are never gathered.
  request.set_a_type(wire::Encode(types_.product() == DType::kF64 ? DType::kF64 : types_.a));
  request.set_precision(options_->precision);
  return request;
}

absl::Status ProductCall::FillRequest(int64_t index, v1::MultiplyRequest& request) const {
  const Block block = matmul_.block(index);
  ABSL_RETURN_IF_ERROR(Encode(a_.array, a_.Part(block.a, block.first_row, block.rows), *request.mutable_a(), true));
  v1::Layer& layer = *request.add_layers();
  v1::Operand& b = *layer.mutable_b();
  if (stored_) {
    b.set_stored(stored_name_);
    layer.set_transpose_b(options_->transpose_b && stored_->shape.size() > 1);
    if (pins_version_) b.set_version(stored_->version);
  } else if (held_) {
    b.set_held(*held_);
  } else {
    ABSL_RETURN_IF_ERROR(Encode(b_.array, b_.Part(block.b, 0, matmul_.k()), *b.mutable_matrix(), false));
  }
  if (blocks() > 1 && !b.has_matrix()) {
    b.mutable_range()->set_first(block.b.first);
    b.mutable_range()->set_count(block.b.count);
  }
  if (options_->alpha != 1) layer.set_alpha(options_->alpha);
  if (types_.c) {
    layer.set_beta(options_->beta);
    ABSL_RETURN_IF_ERROR(Encode(c_.array, c_.Part(block.c, block.first_row, block.rows), *layer.mutable_c(), true));
  }
  if (types_.output) request.set_output_type(wire::Encode(*types_.output));
  request.set_precision(options_->precision);
  request.set_priority(options_->priority);
  const std::byte* d = d_.Part(block.d, block.first_row, block.rows).first.data;
  if (shared_->Locate(d)) shared_->Locate(d, request.mutable_output_shared());
  return absl::OkStatus();
}

absl::Status ProductCall::Accept(int64_t index, const v1::MultiplyResponse& response) const {
  const Block block = matmul_.block(index);
  const Stack d = d_.Part(block.d, block.first_row, block.rows);
  if (shared_->Locate(d.first.data)) return absl::OkStatus();
  const v1::Matrix& matrix = response.d();
  if (matrix.type() != wire::Encode(d.first.type) || matrix.rows() != d.first.rows || matrix.cols() != d.first.cols ||
      static_cast<int64_t>(matrix.data().size()) != d.span_bytes()) {
    return absl::AbortedError("the result does not have the shape and type that were expected");
  }
  wire::CopyCord(matrix.data(), d.first.data, d.span_bytes());
  return absl::OkStatus();
}

}  // namespace gemmserve
