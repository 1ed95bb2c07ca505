// gemmserve.v1.GemmService. Each kind of call has the gRPC API that suits it: completion queues for Multiply, which
// are the fastest; callbacks for streams; and a thread each for calls that wait for the disk or for their client.
#pragma once

#include "proto/wire.h"
#include "server/rpc/backend.h"
#include "server/rpc/unary_method.h"

namespace gemmserve {

class Service final
    : public WithUnaryMethod<v1::GemmService::WithRawCallbackMethod_MultiplyStream<v1::GemmService::Service>> {
 public:
  explicit Service(Backend& backend) : WithUnaryMethod("gemmserve.v1.GemmService.Multiply"), backend_(backend) {}

  grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* MultiplyStream(
      grpc::CallbackServerContext* context) override;
  grpc::Status HoldOperand(grpc::ServerContext* context,
                           grpc::ServerReaderWriter<v1::HoldOperandResponse, v1::HoldOperandRequest>* stream) override;
  grpc::Status ShareMemory(grpc::ServerContext* context,
                           grpc::ServerReaderWriter<v1::ShareMemoryResponse, v1::ShareMemoryRequest>* stream) override;
  grpc::Status Upload(grpc::ServerContext* context, grpc::ServerReader<v1::UploadRequest>* reader,
                      v1::UploadResponse* response) override;
  grpc::Status Download(grpc::ServerContext* context, const v1::DownloadRequest* request,
                        grpc::ServerWriter<v1::DownloadResponse>* writer) override;
  grpc::Status GetFile(grpc::ServerContext* context, const v1::GetFileRequest* request,
                       v1::GetFileResponse* response) override;
  grpc::Status ListFiles(grpc::ServerContext* context, const v1::ListFilesRequest* request,
                         v1::ListFilesResponse* response) override;
  grpc::Status DeleteFile(grpc::ServerContext* context, const v1::DeleteFileRequest* request,
                          v1::DeleteFileResponse* response) override;
  grpc::Status GetServerInfo(grpc::ServerContext* context, const v1::GetServerInfoRequest* request,
                             v1::GetServerInfoResponse* response) override;

 private:
  // As Handle. If `body` lends something, the call then stays open, outside the gate, until the client ends it.
  template <typename Stream, typename Body>
  grpc::Status Lend(Method method, grpc::ServerContext& context, Stream& stream, Body body);

  Backend& backend_;
};

}  // namespace gemmserve
