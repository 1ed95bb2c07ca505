// Between the messages of gemm.proto and the types of tensor/. For clients and the server.
//
// Payloads are cords. gRPC parses them into references to its own slices and sends them from where they are, so a
// payload is copied only when it is read out.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "gemmserve/v1/gemm.grpc.pb.h"
#include "tensor/activation.h"
#include "tensor/matrix.h"

namespace gemmserve::wire {

v1::DataType Encode(DType type);
v1::Order Encode(Order order);
v1::Activation Encode(Activation activation);
absl::StatusOr<DType> Decode(v1::DataType type, std::string_view field);
absl::StatusOr<Order> Decode(v1::Order order, std::string_view field);
absl::StatusOr<Activation> Decode(v1::Activation activation, std::string_view field);

// The layout that `matrix` states, without data. Its span_bytes() does not overflow. `field` is its path.
absl::StatusOr<ConstStack> DecodeLayout(const v1::Matrix& matrix, std::string_view field);
// As DecodeLayout, and checks the size of the data against it.
absl::StatusOr<ConstStack> DecodeWithData(const v1::Matrix& matrix, std::string_view field);

// `count` matrices that follow each other, padding included. Nothing if they have more than 2^62 bytes.
std::optional<ConstStack> PaddedStack(DType type, int64_t rows, int64_t cols, Order order, int64_t leading_dimension,
                                      int64_t count);

// Sets all but the data. `stack` is laid out as by PaddedStack, in `order`.
void EncodeLayout(const ConstStack& stack, Order order, v1::Matrix& matrix);

// A name must be UTF-8 to be sent at all.
absl::Status CheckName(std::string_view name);

// The most requests in one message of a stream.
inline constexpr int kMostStreamCalls = 4096;

// Consumes `bytes`.
absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message);
grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message);
// The `size` bytes that `write` gives its argument.
grpc::ByteBuffer Write(size_t size, absl::FunctionRef<void(google::protobuf::io::CodedOutputStream&)> write);

// A cord of the `bytes` at `data`, which it keeps alive.
absl::Cord Alias(std::shared_ptr<const std::byte> data, int64_t bytes);

// Copies `bytes` from `position` in a cord, and moves the position on.
void ReadCord(absl::Cord::CharIterator& position, std::byte* to, int64_t bytes);
inline void CopyCord(const absl::Cord& cord, std::byte* to, int64_t bytes) {
  absl::Cord::CharIterator position = cord.char_begin();
  ReadCord(position, to, bytes);
}

}  // namespace gemmserve::wire
