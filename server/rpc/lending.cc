#include "server/rpc/lending.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "proto/errors.h"
#include "server/rpc/call_context.h"
#include "server/rpc/stall_timer.h"
#include "server/rpc/validate.h"
#include "tensor/promotion.h"
#include "tensor/shape.h"

namespace gemmserve {
namespace {

constexpr int64_t kBufferBytes = 4 << 20;
constexpr int64_t kMostHeldBytes = int64_t{1} << 38;

}  // namespace

absl::StatusOr<Loan> ReceiveOperand(Backend& backend, const grpc::ServerContext& context, HoldStream& stream) {
  StallTimer stall(backend, context);
  v1::HoldOperandRequest request;
  if (!stall.Read(stream, request) || !request.has_b()) return wire::InvalidField("b", "is missing");
  ABSL_ASSIGN_OR_RETURN(const ConstStack b, wire::DecodeLayout(request.b(), "b"));
  ABSL_ASSIGN_OR_RETURN(const DType a_type, wire::Decode(request.a_type(), "a_type"));
  ABSL_ASSIGN_OR_RETURN(const bool fast, IsFast(request.precision()));
  const DType type = OperandTypes{.a = a_type, .b = b.first.type, .fast = fast}.product();
  const std::array padded = {b.count, RoundUp(b.first.rows + 1, 64), b.first.cols};
  if (std::max(b.span_bytes(), CheckedProduct(padded, SizeOf(type)).value_or(INT64_MAX)) > kMostHeldBytes) {
    return wire::InvalidField("b", absl::StrCat("would take more than ", kMostHeldBytes, " bytes on the device"),
                              absl::StatusCode::kResourceExhausted);
  }

  const int64_t buffer_bytes = std::min(kBufferBytes, backend.max_message_bytes());
  ABSL_ASSIGN_OR_RETURN(const Lease buffer, backend.Admit(buffer_bytes, ClientOf(context)));
  absl::Cord unread = request.b().data();
  auto source = [&](std::span<std::byte> bytes) {
    while (!bytes.empty()) {
      if (unread.empty()) {
        if (!stall.Read(stream, request))
          return wire::InvalidField("b.data", absl::StrCat("ends before its ", b.span_bytes(), " bytes"));
        unread = request.b().data();
      }
      const size_t count = std::min(unread.size(), bytes.size());
      wire::CopyCord(unread, bytes.data(), static_cast<int64_t>(count));
      unread.RemovePrefix(count);
      bytes = bytes.subspan(count);
    }
    return absl::OkStatus();
  };
  ABSL_ASSIGN_OR_RETURN(
      std::shared_ptr<const Weights> weights,
      backend.weights.LoadUnstored(b, type, source, {buffer.get(), static_cast<size_t>(buffer_bytes)}));
  if (!unread.empty())
    return wire::InvalidField("b.data", absl::StrCat("goes on after its ", b.span_bytes(), " bytes"));

  ABSL_ASSIGN_OR_RETURN(Loan loan, backend.held.Add(std::make_shared<HeldOperand>(b, type, std::move(weights))));
  v1::HoldOperandResponse response;
  response.set_name(*loan);
  stall.Write(stream, response);
  return loan;
}

absl::StatusOr<Loan> ReceiveRegion(Backend& backend, const grpc::ServerContext& context, ShareStream& stream) {
  if (!backend.shares_memory)
    return absl::FailedPreconditionError("shared memory is off; start the server with --shared-memory");
  if (!IsLocalAddress(context.peer())) {
    return absl::PermissionDeniedError("shared memory is for clients on loopback or a Unix socket");
  }
  StallTimer stall(backend, context);
  v1::ShareMemoryRequest request;
  if (!stall.Read(stream, request)) return wire::InvalidField("key", "is missing");
  ABSL_ASSIGN_OR_RETURN(SharedRegion region, SharedRegion::Open(request.key()));

  v1::ShareMemoryResponse response;
  response.set_challenge(RandomToken());
  if (!stall.Write(stream, response) || !stall.Read(stream, request) || !region.StartsWith(response.challenge())) {
    return absl::PermissionDeniedError("the shared memory does not start with the challenge");
  }
  ABSL_RETURN_IF_ERROR(region.Attach(backend.engine));
  ABSL_ASSIGN_OR_RETURN(Loan loan, backend.regions.Add(std::make_shared<SharedRegion>(std::move(region))));
  response.Clear();
  response.set_region(*loan);
  stall.Write(stream, response);
  return loan;
}

}  // namespace gemmserve
