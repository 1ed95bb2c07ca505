#include "server/rpc/store_calls.h"

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "proto/errors.h"
#include "proto/wire.h"
#include "server/rpc/stall_timer.h"

namespace gemmserve {
namespace {

// Messages stay well under the 4 MiB that gRPC clients accept by default.
constexpr int64_t kMessageBytes = 1 << 20;

void Describe(std::string_view file, const StoredModel& model, v1::Model& info) {
  for (const ModelLayer& listed : model.layers) {
    v1::Layer& layer = *info.add_layers();
    layer.mutable_b()->set_stored(absl::StrCat(file, "/", listed.weight));
    if (listed.bias) layer.mutable_bias()->set_stored(absl::StrCat(file, "/", *listed.bias));
    layer.set_transpose_b(listed.transpose);
    if (listed.alpha != 1) layer.set_alpha(listed.alpha);
    layer.set_activation(wire::Encode(listed.activation));
    layer.set_normalize(listed.normalize);
  }
  info.set_top_k(model.top_k);
  info.set_input_cols(model.signature.input_cols);
  info.set_output_cols(model.signature.output_cols);
  info.set_type(wire::Encode(model.signature.type));
}

void Describe(const StoredFile& file, std::span<const TensorEntry> tensors, v1::FileInfo& info) {
  info.set_name(file.name);
  info.set_version(file.version);
  info.set_size_bytes(file.size_bytes);
  if (file.model.ok()) Describe(file.name, *file.model, *info.mutable_model());
  if (file.has_broken_model()) info.set_error(AboutFile(file.name, file.model.status()).message());
  for (const TensorEntry& tensor : tensors) {
    v1::TensorInfo& entry = *info.add_tensors();
    entry.set_name(tensor.name);
    entry.set_type(tensor.type);
    entry.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
  }
}

// What "NAME" or "NAME/TENSOR" is on disk now.
struct Selection {
  std::shared_ptr<const StoredFile> file;
  const TensorEntry* tensor = nullptr;

  static absl::StatusOr<Selection> Of(Store& store, std::string_view name) {
    const TensorReference reference = TensorReference::Parse(name);
    store.Refresh(reference.file);
    ABSL_ASSIGN_OR_RETURN(std::shared_ptr<const StoredFile> file, store.Get(reference.file));
    if (!reference.tensor) return Selection{std::move(file)};
    const absl::StatusOr<const TensorEntry*> tensor = file->header.Find(reference.tensor);
    ABSL_RETURN_IF_ERROR(AboutFile(reference.file, tensor.status()));
    return Selection{std::move(file), *tensor};
  }
};

}  // namespace

absl::Status ReceiveFile(Backend& backend, const grpc::ServerContext& context,
                         grpc::ServerReader<v1::UploadRequest>& reader, v1::FileInfo& info) {
  StallTimer stall(backend, context);
  v1::UploadRequest request;
  if (!stall.Read(reader, request))
    return wire::InvalidField("name", "is missing, since the upload has no valid message");
  ABSL_ASSIGN_OR_RETURN(Store::Upload upload, backend.store.Begin(request.name()));
  std::string bytes;
  do {
    // Copying costs less than a write for each of gRPC's slices.
    for (size_t offset = 0; offset < request.data().size(); offset += kMessageBytes) {
      absl::CopyCordToString(request.data().Subcord(offset, kMessageBytes), &bytes);
      ABSL_RETURN_IF_ERROR(backend.store.Append(upload, bytes));
    }
  } while (stall.Read(reader, request));
  if (context.IsCancelled()) return absl::CancelledError("the upload was cancelled");
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const StoredFile> file, backend.store.Commit(std::move(upload)));
  Describe(*file, file->header.tensors(), info);
  return absl::OkStatus();
}

absl::Status SendFile(Backend& backend, const grpc::ServerContext& context, std::string_view name,
                      grpc::ServerWriter<v1::DownloadResponse>& writer) {
  ABSL_ASSIGN_OR_RETURN((const auto [file, tensor]), Selection::Of(backend.store, name));
  const absl::StatusOr<std::shared_ptr<const File>> opened = file->file.Open();
  ABSL_RETURN_IF_ERROR(AboutFile(file->name, opened.status()));
  StallTimer stall(backend, context);
  v1::DownloadResponse response;
  response.mutable_file()->set_name(file->name);
  response.mutable_file()->set_version(file->version);
  int64_t offset = 0;
  int64_t end = file->size_bytes;
  if (tensor != nullptr) {
    response.set_data(EncodeSafetensorsHeader({tensor, 1}));
    offset = tensor->offset;
    end = offset + tensor->bytes;
  }
  while (stall.Write(writer, response)) {
    if (offset == end) return AboutFile(file->name, file->file.CheckUnchanged(**opened));
    std::string piece(std::min(kMessageBytes, end - offset), '\0');
    ABSL_RETURN_IF_ERROR(AboutFile(file->name, (*opened)->ReadAt(offset, std::as_writable_bytes(std::span(piece)))));
    offset += std::ssize(piece);
    response.clear_file();
    response.set_data(absl::Cord(std::move(piece)));
  }
  return absl::CancelledError("the download was cancelled");
}

absl::Status DescribeFile(Store& store, std::string_view name, v1::FileInfo& info) {
  ABSL_ASSIGN_OR_RETURN((const auto [file, tensor]), Selection::Of(store, name));
  Describe(*file, tensor != nullptr ? std::span(tensor, 1) : std::span(file->header.tensors()), info);
  return absl::OkStatus();
}

absl::Status ListPage(const Store& store, const v1::ListFilesRequest& request, v1::ListFilesResponse& response) {
  if (request.page_size() < 0) return wire::InvalidField("page_size", absl::StrCat("is ", request.page_size()));
  const int most = request.page_size() == 0 ? 100 : std::min(request.page_size(), 1000);
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> names, store.Names());
  size_t bytes = 0;
  for (auto name = std::ranges::upper_bound(names, request.page_token()); name != names.end(); ++name) {
    if (response.files_size() == most || bytes > kMessageBytes) {
      response.set_next_page_token(*std::prev(name));
      break;
    }
    const absl::StatusOr<std::shared_ptr<const StoredFile>> file = store.Read(*name);
    if (absl::IsNotFound(file.status())) continue;
    v1::FileInfo& info = *response.add_files();
    if (file.ok()) {
      Describe(**file, (*file)->header.tensors(), info);
    } else {
      info.set_name(*name);
      info.set_error(file.status().message());
    }
    bytes += info.ByteSizeLong();
  }
  return absl::OkStatus();
}

}  // namespace gemmserve
