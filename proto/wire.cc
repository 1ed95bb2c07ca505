#include "proto/wire.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "proto/errors.h"
#include "tensor/shape.h"
#include "utf8_validity.h"

namespace gemmserve::wire {

v1::DataType Encode(DType type) { return static_cast<v1::DataType>(v1::DATA_TYPE_F16 + static_cast<int>(type)); }

v1::Order Encode(Order order) { return order == Order::kRowMajor ? v1::ORDER_ROW_MAJOR : v1::ORDER_COLUMN_MAJOR; }

v1::Activation Encode(Activation activation) { return static_cast<v1::Activation>(activation); }

absl::StatusOr<DType> Decode(v1::DataType type, std::string_view field) {
  if (type >= v1::DATA_TYPE_F16 && type <= v1::DATA_TYPE_F64) return static_cast<DType>(type - v1::DATA_TYPE_F16);
  return InvalidField(field, absl::StrCat("is ", type, ", which is not F16, BF16, F32 or F64"));
}

absl::StatusOr<Order> Decode(v1::Order order, std::string_view field) {
  if (!v1::Order_IsValid(order)) return InvalidField(field, absl::StrCat("is ", order, ", which is not an order"));
  return order == v1::ORDER_COLUMN_MAJOR ? Order::kColumnMajor : Order::kRowMajor;
}

absl::StatusOr<Activation> Decode(v1::Activation activation, std::string_view field) {
  if (v1::Activation_IsValid(activation)) return static_cast<Activation>(activation);
  return InvalidField(field, absl::StrCat("is ", activation, ", which is not an activation"));
}

std::optional<ConstStack> PaddedStack(DType type, int64_t rows, int64_t cols, Order order, int64_t leading_dimension,
                                      int64_t count) {
  const Layout layout = Layout::Of(type, rows, cols, order, leading_dimension);
  const bool by_rows = order == Order::kRowMajor;
  const std::array sizes = {count, by_rows ? rows : cols, by_rows ? layout.row_stride : layout.col_stride};
  if (!CheckedProduct(sizes, SizeOf(type))) return {};
  return ConstStack{{layout}, count, sizes[1] * sizes[2] * SizeOf(type)};
}

absl::StatusOr<ConstStack> DecodeLayout(const v1::Matrix& matrix, std::string_view field) {
  auto within = [&](std::string_view name) { return absl::StrCat(field, ".", name); };
  ABSL_RETURN_IF_ERROR(RefuseUnknownFields(matrix, field));
  // Paths are spelled out only for errors.
  const absl::StatusOr<DType> type = Decode(matrix.type(), "");
  if (!type.ok()) return Decode(matrix.type(), within("type")).status();
  const absl::StatusOr<Order> order = Decode(matrix.order(), "");
  if (!order.ok()) return Decode(matrix.order(), within("order")).status();

  const int64_t count = matrix.has_count() ? matrix.count() : 1;
  const int64_t leading = matrix.leading_dimension();
  for (const auto& [name, size] :
       {std::pair("rows", matrix.rows()), {"cols", matrix.cols()}, {"count", count}, {"leading_dimension", leading}}) {
    if (size < 0 || size > kMaxDimension) {
      return InvalidField(within(name), absl::StrCat("is ", size, ", and must be from 0 to ", kMaxDimension));
    }
  }
  const int64_t length = *order == Order::kRowMajor ? matrix.cols() : matrix.rows();
  if (leading != 0 && leading < length) {
    return InvalidField(within("leading_dimension"),
                        absl::StrCat("is ", leading, ", less than the ", length, " elements of a ",
                                     *order == Order::kRowMajor ? "row" : "column"));
  }
  const std::optional<ConstStack> stack = PaddedStack(*type, matrix.rows(), matrix.cols(), *order, leading, count);
  if (!stack) return InvalidField(field, "has more than 2^62 bytes");
  return *stack;
}

absl::StatusOr<ConstStack> DecodeWithData(const v1::Matrix& matrix, std::string_view field) {
  ABSL_ASSIGN_OR_RETURN(const ConstStack stack, DecodeLayout(matrix, field));
  const auto bytes = static_cast<int64_t>(matrix.data().size());
  if (matrix.has_shared()) {
    if (bytes == 0) return stack;
    return InvalidField(absl::StrCat(field, ".data"), "must be empty, since the matrix is in shared memory");
  }
  if (bytes == stack.span_bytes() || bytes == stack.count * stack.stride_bytes) return stack;
  return InvalidField(
      absl::StrCat(field, ".data"),
      absl::StrCat("has ", bytes, " bytes, but ", stack.count == 1 ? "" : absl::StrCat(stack.count, " x "),
                   matrix.rows(), " x ", matrix.cols(), " ", Name(stack.first.type),
                   matrix.leading_dimension() != 0 ? " with this leading_dimension" : "", " takes ",
                   stack.span_bytes()));
}

void EncodeLayout(const ConstStack& stack, Order order, v1::Matrix& matrix) {
  const Layout& layout = stack.first;
  const Layout by_rows = order == Order::kRowMajor ? layout : layout.Transposed();
  matrix.set_type(Encode(layout.type));
  matrix.set_rows(layout.rows);
  matrix.set_cols(layout.cols);
  matrix.set_order(Encode(order));
  matrix.set_leading_dimension(by_rows.row_stride == by_rows.cols ? 0 : by_rows.row_stride);
  if (stack.count != 1) matrix.set_count(stack.count);
}

absl::Status CheckName(std::string_view name) {
  if (utf8_range::IsStructurallyValid(name)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the name \"", absl::CHexEscape(name), "\" is not UTF-8"));
}

absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message) {
  if (grpc::SerializationTraits<google::protobuf::MessageLite>::Deserialize(&bytes, &message).ok())
    return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the message is not a valid ", message.GetTypeName()));
}

grpc::ByteBuffer Write(size_t size, absl::FunctionRef<void(google::protobuf::io::CodedOutputStream&)> write) {
  // gRPC's own choice is a block of up to 1 MiB, although payloads are referred to and never go into it.
  constexpr int kBlockBytes = 1024;
  grpc::ByteBuffer bytes;
  grpc::ProtoBufferWriter writer(&bytes, kBlockBytes, static_cast<int>(size));
  if (size > 0) {
    google::protobuf::io::CodedOutputStream output(&writer);
    write(output);
  }
  return bytes;
}

grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message) {
  return Write(message.ByteSizeLong(), [&](auto& output) { message.SerializeWithCachedSizes(&output); });
}

absl::Cord Alias(std::shared_ptr<const std::byte> data, int64_t bytes) {
  const std::string_view view(reinterpret_cast<const char*>(data.get()), bytes);
  return absl::MakeCordFromExternal(view, [owner = std::move(data)] {});
}

void ReadCord(absl::Cord::CharIterator& position, std::byte* to, int64_t bytes) {
  while (bytes > 0) {
    const std::string_view chunk = absl::Cord::ChunkRemaining(position).substr(0, bytes);
    std::memcpy(to, chunk.data(), chunk.size());
    absl::Cord::Advance(&position, chunk.size());
    to += chunk.size();
    bytes -= std::ssize(chunk);
  }
}

}  // namespace gemmserve::wire
