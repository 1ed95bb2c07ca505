#include "client/cpp/matrices.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "tensor/convert.h"
#include "tensor/text.h"

namespace gemmserve {

absl::Status CheckArray(const Array& array, std::string_view name) {
  if (CheckedProduct(array.shape, 8) && (array.data != nullptr || array.bytes() == 0)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(name, " is not a valid array of shape ", FormatShape(array.shape)));
}

absl::StatusOr<Matrices> Matrices::Of(const Array& array, int64_t rows, int64_t cols, bool transposed,
                                      const SharedMemory* shared) {
  Matrices matrices;
  // In Fortran's order the matrices of a stack are interleaved.
  ABSL_ASSIGN_OR_RETURN(matrices.array_, array.shape.size() > 2 ? InRowMajorOrder(array) : array);
  const bool by_columns = array.shape.size() > 1 && transposed != (matrices.array_.order == Order::kColumnMajor);
  const Layout layout = Layout::Of(array.type, rows, cols, by_columns ? Order::kColumnMajor : Order::kRowMajor);
  matrices.stack_ = {{layout, matrices.array_.data.get()},
                     layout.empty() ? 1 : array.bytes() / layout.dense_bytes(),
                     layout.dense_bytes()};
  if (shared != nullptr) matrices.region_ = shared->Find(matrices.array_.data.get());
  return matrices;
}

Stack Matrices::Part(Block::Run run, int64_t first_row, int64_t rows) const {
  const View first{stack_.first.layout(), stack_.first.data + run.first * stack_.stride_bytes};
  return {first.Rows(first_row, rows), run.count, stack_.stride_bytes};
}

void Matrices::Locate(const Stack& part, absl::FunctionRef<v1::SharedLocation*()> location) const {
  if (!region_) return;
  v1::SharedLocation& place = *location();
  place.set_region(region_->name);
  place.set_offset_bytes(part.first.data - region_->start);
}

absl::Status Matrices::Encode(const Stack& part, v1::Matrix& matrix) const {
  const View& first = part.first;
  if (is_shared()) {
    wire::EncodeLayout({first, part.count, part.stride_bytes}, first.order(), matrix);
    Locate(part, [&] { return matrix.mutable_shared(); });
    return absl::OkStatus();
  }
  const ConstStack dense{
      {Layout::Of(first.type, first.rows, first.cols, first.order())}, part.count, first.dense_bytes()};
  wire::EncodeLayout(dense, first.order(), matrix);
  if (part.span_bytes() == dense.span_bytes()) {
    matrix.set_data(wire::Alias({array_.data, first.data}, part.span_bytes()));
    return absl::OkStatus();
  }
  // Some rows of a column-major matrix.
  ABSL_ASSIGN_OR_RETURN(const Array gathered, Array::Allocate(first.type, {first.rows, first.cols}, first.order()));
  ConvertMatrix(first, gathered.stack().first);
  matrix.set_data(wire::Alias(gathered.data, gathered.bytes()));
  return absl::OkStatus();
}

}  // namespace gemmserve
