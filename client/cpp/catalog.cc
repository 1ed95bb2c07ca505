#include "client/cpp/catalog.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "proto/errors.h"
#include "tensor/safetensors.h"
#include "tensor/text.h"

namespace gemmserve {

absl::StatusOr<std::shared_ptr<const StoredTensor>> Catalog::Find(const std::string& name, absl::Time deadline) {
  {
    const absl::ReaderMutexLock lock(mutex_);
    if (const auto found = known_.find(name); found != known_.end()) return found->second;
  }
  return Fetch(name, deadline);
}

absl::StatusOr<std::shared_ptr<const StoredTensor>> Catalog::Fetch(const std::string& name, absl::Time deadline) {
  ABSL_RETURN_IF_ERROR(wire::CheckName(name));
  v1::GetFileRequest request;
  request.set_name(name);
  v1::GetFileResponse response;
  ABSL_RETURN_IF_ERROR(connection_.Retry(
      [&](Stub& stub, grpc::ClientContext& context) {
        return wire::FromGrpc(stub.GetFile(&context, request, &response));
      },
      deadline));
  const v1::FileInfo& file = response.file();
  if (file.tensors_size() != 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "file ", Quote(name), " holds ", file.tensors_size(), " tensors",
        file.tensors().empty()
            ? ""
            : absl::StrCat("; name one, such as ", Quote(absl::StrCat(name, "/", file.tensors(0).name())))));
  }
  const v1::TensorInfo& info = file.tensors(0);
  ABSL_ASSIGN_OR_RETURN(const DType type, TypeOfSafetensorsName(info.type()));
  auto tensor = std::make_shared<const StoredTensor>(absl::StrCat(file.name(), "/", info.name()), type,
                                                     Shape(info.shape().begin(), info.shape().end()), file.version());
  const absl::MutexLock lock(mutex_);
  return known_[name] = tensor;
}

}  // namespace gemmserve
