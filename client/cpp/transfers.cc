#include "client/cpp/transfers.h"

#include <algorithm>
#include <vector>

#include "absl/status/status_macros.h"
#include "client/cpp/matrices.h"
#include "proto/errors.h"
#include "tensor/array_file.h"
#include "tensor/safetensors.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

// Passes each message of a download to `take`.
absl::Status Download(Stub& stub, grpc::ClientContext& context, const std::string& name,
                      absl::FunctionRef<absl::Status(const v1::DownloadResponse&)> take) {
  ABSL_RETURN_IF_ERROR(wire::CheckName(name));
  v1::DownloadRequest request;
  request.set_name(name);
  const auto reader = stub.Download(&context, request);
  absl::Status status;
  for (v1::DownloadResponse response; status.ok() && reader->Read(&response);) status = take(response);
  if (!status.ok()) context.TryCancel();
  status.Update(wire::FromGrpc(reader->Finish()));
  return status;
}

}  // namespace

absl::StatusOr<absl::Cord> SafetensorsOf(const std::map<std::string, Array>& tensors, const Model* model) {
  std::vector<TensorEntry> entries;
  absl::Cord file;
  for (const auto& [name, array] : tensors) {
    if (name == "__metadata__") return absl::InvalidArgumentError("safetensors reserves the name \"__metadata__\"");
    ABSL_RETURN_IF_ERROR(wire::CheckName(name));
    ABSL_RETURN_IF_ERROR(CheckArray(array, Quote(name)));
    ABSL_ASSIGN_OR_RETURN(const Array ordered, InRowMajorOrder(array));
    entries.push_back({name, std::string(SafetensorsName(array.type)), array.shape, 0, array.bytes()});
    file.Append(wire::Alias(ordered.data, ordered.bytes()));
  }
  Metadata metadata;
  if (model != nullptr) {
    const absl::Status fits = model->Signature(entries).status();
    if (!fits.ok()) return absl::InvalidArgumentError(fits.message());
    metadata.emplace(kModelKey, model->ToJson());
  }
  file.Prepend(EncodeSafetensorsHeader(entries, metadata));
  return file;
}

absl::StatusOr<absl::Cord> MapSafetensors(const std::filesystem::path& path) {
  absl::StatusOr<absl::Cord> mapped = [&]() -> absl::StatusOr<absl::Cord> {
    ABSL_ASSIGN_OR_RETURN(const File file, File::Open(path));
    ABSL_RETURN_IF_ERROR(SafetensorsHeader::Read(file).status());
    ABSL_ASSIGN_OR_RETURN(const struct stat status, file.Stat());
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<std::byte> data, file.Map(status.st_size, /*writable=*/false));
    return wire::Alias(data, status.st_size);
  }();
  ABSL_RETURN_IF_ERROR(AtPath(path, mapped.status()));
  return mapped;
}

absl::StatusOr<v1::FileInfo> Upload(Connection& connection, const std::string& name, const absl::Cord& file,
                                    const Progress& progress) {
  ABSL_RETURN_IF_ERROR(wire::CheckName(name));
  v1::UploadResponse response;
  ABSL_RETURN_IF_ERROR(connection.Retry([&](Stub& stub, grpc::ClientContext& context) {
    const auto writer = stub.Upload(&context, &response);
    v1::UploadRequest request;
    request.set_name(name);
    for (size_t offset = 0; offset < file.size(); offset += kPieceBytes) {
      request.set_data(file.Subcord(offset, kPieceBytes));
      if (!writer->Write(request)) break;
      if (progress) progress(static_cast<int64_t>(offset + request.data().size()), static_cast<int64_t>(file.size()));
    }
    writer->WritesDone();
    return wire::FromGrpc(writer->Finish());
  }));
  return response.file();
}

absl::Status DownloadFile(Connection& connection, const std::string& name, const std::filesystem::path& path) {
  return connection.Retry([&](Stub& stub, grpc::ClientContext& context) -> absl::Status {
    absl::StatusOr<AtomicFile> file = AtomicFile::CreateOutput(path);
    ABSL_RETURN_IF_ERROR(AtPath(path, file.status()));
    std::string bytes;
    ABSL_RETURN_IF_ERROR(Download(stub, context, name, [&](const v1::DownloadResponse& response) {
      absl::CopyCordToString(response.data(), &bytes);
      return AtPath(path, file->Append(bytes));
    }));
    return AtPath(path, file->Commit(AtomicFile::Durability::kCached));
  });
}

absl::Status DownloadTensor(Connection& connection, const Stored& tensor, const Array& array) {
  absl::Status changed = absl::AbortedError("the file was replaced during the download");
  return connection.Retry([&](Stub& stub, grpc::ClientContext& context) -> absl::Status {
    int64_t offset = 0;
    ABSL_RETURN_IF_ERROR(Download(stub, context, tensor.path, [&](const v1::DownloadResponse& response) {
      if (response.has_file()) return response.file().version() == tensor.version ? absl::OkStatus() : changed;
      const auto bytes = static_cast<int64_t>(response.data().size());
      if (bytes > array.bytes() - offset) return changed;
      wire::CopyCord(response.data(), array.data.get() + std::exchange(offset, offset + bytes), bytes);
      return absl::OkStatus();
    }));
    return offset == array.bytes() ? absl::OkStatus() : changed;
  });
}

}  // namespace gemmserve
