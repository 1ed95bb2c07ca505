#include "server/rpc/call_context.h"

#include <arpa/inet.h>
#include <grpc/grpc_security.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <string>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"
#include "proto/errors.h"
#include "proto/wire.h"

namespace gemmserve {
namespace {

namespace pb = google::protobuf;

constexpr int64_t kMostFields = 1 << 19;

// Counts up to just past the limit. It stops quietly at damage, which the parser reports.
void CountFields(pb::io::CodedInputStream& input, const pb::Descriptor& type, int64_t& count) {
  using Format = pb::internal::WireFormatLite;
  for (uint32_t tag = 0; count <= kMostFields && (tag = input.ReadTag()) != 0; ++count) {
    const pb::FieldDescriptor* field = type.FindFieldByNumber(Format::GetTagFieldNumber(tag));
    const Format::WireType encoding = Format::GetTagWireType(tag);
    if (field != nullptr && field->message_type() != nullptr && encoding == Format::WIRETYPE_LENGTH_DELIMITED) {
      const pb::io::CodedInputStream::Limit limit = input.ReadLengthAndPushLimit();
      CountFields(input, *field->message_type(), count);
      input.PopLimit(limit);
    } else if (field != nullptr && encoding == Format::WIRETYPE_LENGTH_DELIMITED && field->is_packable() &&
               Format::WireTypeForFieldType(static_cast<Format::FieldType>(field->type())) == Format::WIRETYPE_VARINT) {
      // Each byte of a packed list can be a number of its own.
      int bytes = 0;
      if (!input.ReadVarintSizeAsInt(&bytes) || !input.Skip(bytes)) return;
      count += bytes;
    } else if (encoding != Format::WIRETYPE_START_GROUP && encoding != Format::WIRETYPE_END_GROUP &&
               !Format::SkipField(&input, tag)) {
      return;
    }
  }
}

}  // namespace

absl::Status ParseRequest(grpc::ByteBuffer& bytes, pb::Message& message) {
  int64_t count = 0;
  if (bytes.Length() > 2 * kMostFields) {
    grpc::ProtoBufferReader reader(&bytes);
    pb::io::CodedInputStream input(&reader);
    CountFields(input, *message.GetDescriptor(), count);
  }
  if (count <= kMostFields) return wire::Parse(bytes, message);
  return absl::ResourceExhaustedError(
      absl::StrCat("the message has more than ", kMostFields, " fields, which is the limit"));
}

ClientId ClientOf(const grpc::ServerContextBase& context) {
  // There is one of these for each connection. The peer's address would make all clients of a Unix socket one.
  grpc_auth_context* connection = grpc_call_auth_context(const_cast<grpc::ServerContextBase&>(context).c_call());
  const auto id = reinterpret_cast<ClientId>(connection);
  grpc_auth_context_release(connection);
  return id;
}

absl::Time DeadlineOf(const grpc::ServerContextBase& context) {
  const auto deadline = context.deadline();
  return deadline == decltype(deadline)::max() ? absl::InfiniteFuture() : absl::FromChrono(deadline);
}

bool IsLocalAddress(std::string_view address) {
  if (address.starts_with("unix:") || address.starts_with("unix-abstract:")) return true;
  if (!absl::ConsumePrefix(&address, "ipv4:")) absl::ConsumePrefix(&address, "ipv6:");
  const std::string host =
      absl::StrReplaceAll(address.substr(0, address.rfind(':')), {{"[", ""}, {"]", ""}, {"%5B", ""}, {"%5D", ""}});
  in_addr v4{};
  in6_addr v6{};
  if (inet_pton(AF_INET, host.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  if (inet_pton(AF_INET6, host.c_str(), &v6) == 1) return IN6_IS_ADDR_LOOPBACK(&v6);
  return host == "localhost";
}

grpc::Status Conclude(grpc::ServerContextBase& context, const absl::Status& status) {
  if (absl::IsUnavailable(status)) {
    thread_local absl::InsecureBitGen random;
    context.AddTrailingMetadata(std::string(wire::kPushbackKey), absl::StrCat(absl::Uniform(random, 10, 50)));
  }
  return wire::ToGrpc(status);
}

}  // namespace gemmserve
