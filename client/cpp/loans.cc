#include "client/cpp/loans.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/random/random.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "proto/errors.h"
#include "tensor/file.h"

namespace gemmserve {
namespace {

template <typename Request, typename Response>
struct OpenCall {
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientReaderWriter<Request, Response>> stream;
  std::string name;

  // Waits until the server has let go.
  absl::Status End() {
    if (!stream) return absl::OkStatus();
    stream->WritesDone();
    return wire::FromGrpc(std::exchange(stream, nullptr)->Finish());
  }
  absl::Status Failure() {
    absl::Status status = End();
    return status.ok() ? absl::UnknownError("the server ended the call without an answer") : status;
  }
  ~OpenCall() { End().IgnoreError(); }
};

}  // namespace

absl::StatusOr<LoanName> HoldOperand(Connection& connection, Route route, v1::HoldOperandRequest request,
                                     absl::Time deadline) {
  const absl::Cord data = request.b().data();
  LoanName loan;
  ABSL_RETURN_IF_ERROR(connection.Retry(
      [&](Stub& stub, grpc::ClientContext& /*ends too soon*/) {
        const auto call = std::make_shared<OpenCall<v1::HoldOperandRequest, v1::HoldOperandResponse>>();
        call->context.set_deadline(absl::ToChronoTime(deadline));
        connection.Authorize(call->context);
        call->stream = stub.HoldOperand(&call->context);
        for (size_t offset = 0; offset == 0 || offset < data.size(); offset += kPieceBytes) {
          request.mutable_b()->set_data(data.Subcord(offset, kPieceBytes));
          if (!call->stream->Write(request)) break;
        }
        v1::HoldOperandResponse response;
        if (!call->stream->Read(&response)) return call->Failure();
        call->name = response.name();
        loan = {call, &call->name};
        return absl::OkStatus();
      },
      deadline, route));
  return loan;
}

absl::StatusOr<std::shared_ptr<std::byte>> SharedMemory::Allocate(int64_t bytes) {
  bytes = RoundUp(bytes + 1, 4096);
  v1::ShareMemoryRequest request;
  request.set_key(absl::StrCat("/gemmserve-", absl::Hex(absl::Uniform<uint64_t>(absl::BitGen()))));
  ABSL_ASSIGN_OR_RETURN(const File file, File::Adopt(shm_open(request.key().c_str(), O_RDWR | O_CREAT | O_EXCL, 0600),
                                                     "create shared memory"));
  // Once both sides have it open it needs no name, and goes away with them.
  const absl::Cleanup unlink = [&] { shm_unlink(request.key().c_str()); };
  ABSL_RETURN_IF_ERROR(absl::ErrnoToStatus(posix_fallocate(file.descriptor(), 0, bytes),
                                           absl::StrCat("cannot allocate ", bytes, " bytes in /dev/shm")));
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<std::byte> mapping, file.Map(bytes, /*writable=*/true));

  LoanName loan;
  auto share = [&](Stub& stub, grpc::ClientContext& /*ends too soon*/) -> absl::Status {
    const auto call = std::make_shared<OpenCall<v1::ShareMemoryRequest, v1::ShareMemoryResponse>>();
    connection_.Authorize(call->context);
    call->stream = stub.ShareMemory(&call->context);
    v1::ShareMemoryResponse response;
    if (!call->stream->Write(request) || !call->stream->Read(&response)) return call->Failure();
    ABSL_RETURN_IF_ERROR(file.WriteAt(0, std::as_bytes(std::span(response.challenge()))));
    if (!call->stream->Write({}) || !call->stream->Read(&response)) return call->Failure();
    call->name = response.region();
    loan = {call, &call->name};
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(connection_.Retry(share, absl::InfiniteFuture(), kRoute));

  const absl::MutexLock lock(mutex_);
  in_use_ = true;
  regions_.emplace(mapping.get(), Region{bytes, std::move(loan)});
  return std::shared_ptr<std::byte>(mapping.get(), [this, mapping](std::byte* data) {
    decltype(regions_)::node_type region;  // Its call ends outside the lock.
    const absl::MutexLock erasing(mutex_);
    region = regions_.extract(data);
  });
}

std::optional<SharedMemory::Place> SharedMemory::Find(const std::byte* data) const {
  if (!in_use_) return {};
  const absl::ReaderMutexLock lock(mutex_);
  const auto found = regions_.lower_bound(data);
  if (found == regions_.end() || data >= found->first + found->second.bytes) return {};
  return Place{*found->second.name, found->first};
}

}  // namespace gemmserve
