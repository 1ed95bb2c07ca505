#include "server/rpc/service.h"

#include "absl/status/status_macros.h"
#include "server/rpc/handle.h"
#include "server/rpc/lending.h"
#include "server/rpc/multiply_stream.h"
#include "server/rpc/store_calls.h"

namespace gemmserve {

template <typename Stream, typename Body>
grpc::Status Service::Lend(Method method, grpc::ServerContext& context, Stream& stream, Body body) {
  Loan loan;
  grpc::Status status = Handle(backend_, method, context, [&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(loan, body(backend_, context, stream));
    return absl::OkStatus();
  });
  if (loan) AwaitEnd(stream);
  return status;
}

grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* Service::MultiplyStream(
    grpc::CallbackServerContext* context) {
  return StartMultiplyStream(backend_, *context);
}

grpc::Status Service::HoldOperand(grpc::ServerContext* context, HoldStream* stream) {
  return Lend(Method::kHoldOperand, *context, *stream, ReceiveOperand);
}

grpc::Status Service::ShareMemory(grpc::ServerContext* context, ShareStream* stream) {
  return Lend(Method::kShareMemory, *context, *stream, ReceiveRegion);
}

grpc::Status Service::Upload(grpc::ServerContext* context, grpc::ServerReader<v1::UploadRequest>* reader,
                             v1::UploadResponse* response) {
  return Handle(backend_, Method::kUpload, *context, [&] {
    absl::Status status = ReceiveFile(backend_, *context, *reader, *response->mutable_file());
    backend_.weights.DropOutdated();
    return status;
  });
}

grpc::Status Service::Download(grpc::ServerContext* context, const v1::DownloadRequest* request,
                               grpc::ServerWriter<v1::DownloadResponse>* writer) {
  return Handle(backend_, Method::kDownload, *context,
                [&] { return SendFile(backend_, *context, request->name(), *writer); });
}

grpc::Status Service::GetFile(grpc::ServerContext* context, const v1::GetFileRequest* request,
                              v1::GetFileResponse* response) {
  return Handle(backend_, Method::kGetFile, *context,
                [&] { return DescribeFile(backend_.store, request->name(), *response->mutable_file()); });
}

grpc::Status Service::ListFiles(grpc::ServerContext* context, const v1::ListFilesRequest* request,
                                v1::ListFilesResponse* response) {
  return Handle(backend_, Method::kListFiles, *context, [&] { return ListPage(backend_.store, *request, *response); });
}

grpc::Status Service::DeleteFile(grpc::ServerContext* context, const v1::DeleteFileRequest* request,
                                 v1::DeleteFileResponse* /*response*/) {
  return Handle(backend_, Method::kDeleteFile, *context, [&] {
    absl::Status status = backend_.store.Delete(request->name());
    backend_.weights.DropOutdated();
    return status;
  });
}

grpc::Status Service::GetServerInfo(grpc::ServerContext* context, const v1::GetServerInfoRequest* /*request*/,
                                    v1::GetServerInfoResponse* response) {
  return Handle(backend_, Method::kGetServerInfo, *context, [&] {
    const EngineInfo& engine = backend_.engine.info();
    response->set_version(kVersion);
    response->set_device(engine.device);
    response->set_device_name(engine.device_name);
    response->set_kernels(engine.kernels);
    response->set_device_memory_bytes(engine.memory_bytes);
    response->set_max_message_bytes(backend_.max_message_bytes());
    response->set_staging_bytes(backend_.staging.capacity());
    response->set_shared_memory(backend_.shares_memory);
    response->set_max_layers(kMaxLayers);
    response->set_max_top_k(kMaxTopK);
    return absl::OkStatus();
  });
}

}  // namespace gemmserve
