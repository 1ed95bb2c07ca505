// The calls that read and change the store.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "proto/wire.h"
#include "server/rpc/backend.h"

namespace gemmserve {

absl::Status ReceiveFile(Backend& backend, const grpc::ServerContext& context,
                         grpc::ServerReader<v1::UploadRequest>& reader, v1::FileInfo& info);
absl::Status SendFile(Backend& backend, const grpc::ServerContext& context, std::string_view name,
                      grpc::ServerWriter<v1::DownloadResponse>& writer);
absl::Status DescribeFile(Store& store, std::string_view name, v1::FileInfo& info);
absl::Status ListPage(const Store& store, const v1::ListFilesRequest& request, v1::ListFilesResponse& response);

}  // namespace gemmserve
