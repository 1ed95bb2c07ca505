#include "client/cpp/catalog.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "proto/errors.h"
#include "tensor/safetensors.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

std::string_view FileOf(std::string_view name) { return name.substr(0, name.find('/')); }
std::string_view KeyOf(StoredKind kind, std::string_view name) { return kind == StoredKind::kModel ? "" : name; }

absl::StatusOr<Stored> TensorOf(const std::string& name, const v1::FileInfo& file) {
  if (file.tensors_size() != 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("file ", Quote(name), " holds ", file.tensors_size(), " tensors",
                     file.tensors().empty()
                         ? ""
                         : absl::StrCat("; name one, such as ", Quote(absl::StrCat(name, "/", file.tensors(0).name()))),
                     file.has_model() ? ", or run it as a model" : ""));
  }
  const v1::TensorInfo& info = file.tensors(0);
  ABSL_ASSIGN_OR_RETURN(const DType type, TypeOfSafetensorsName(info.type()));
  return Stored{StoredKind::kTensor, name, absl::StrCat(file.name(), "/", info.name()),
                file.version(),      type, Shape(info.shape().begin(), info.shape().end())};
}

absl::StatusOr<Stored> ModelOf(const std::string& name, const v1::FileInfo& file) {
  if (!file.has_model()) {
    return absl::FailedPreconditionError(
        !file.error().empty() ? file.error()
                              : absl::StrCat("file ", Quote(name),
                                             " is not a model: it lists no layers, and is not one matrix; make a model "
                                             "of its tensors with gemmctl put-model"));
  }
  const v1::Model& model = file.model();
  ABSL_ASSIGN_OR_RETURN(const DType type, wire::Decode(model.type(), "model.type"));
  return Stored{StoredKind::kModel, name, name, file.version(), type, {model.input_cols(), model.output_cols()},
                model.top_k()};
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Stored>> Catalog::Find(StoredKind kind, const std::string& name,
                                                            absl::Time deadline) {
  {
    const absl::ReaderMutexLock lock(mutex_);
    if (const auto file = files_.find(FileOf(name)); file != files_.end()) {
      const auto found = file->second.find(KeyOf(kind, name));
      if (found != file->second.end() && found->second->name == name) return found->second;
    }
  }
  return Fetch(kind, name, deadline);
}

absl::StatusOr<std::shared_ptr<const Stored>> Catalog::Fetch(StoredKind kind, const std::string& name,
                                                             absl::Time deadline) {
  ABSL_RETURN_IF_ERROR(wire::CheckName(name));
  if (kind == StoredKind::kModel && FileOf(name) != name) {
    return absl::InvalidArgumentError(absl::StrCat(Quote(name), " names a tensor, and a model is a whole file"));
  }
  const uint64_t changes = [&] {
    const absl::ReaderMutexLock lock(mutex_);
    return changes_;
  }();
  v1::GetFileRequest request;
  request.set_name(name);
  v1::GetFileResponse response;
  ABSL_RETURN_IF_ERROR(connection_.Retry(
      [&](Stub& stub, grpc::ClientContext& context) {
        return wire::FromGrpc(stub.GetFile(&context, request, &response));
      },
      deadline));
  ABSL_ASSIGN_OR_RETURN(Stored described, (kind == StoredKind::kModel ? ModelOf : TensorOf)(name, response.file()));
  auto stored = std::make_shared<const Stored>(std::move(described));
  const absl::MutexLock lock(mutex_);
  Contents& contents = files_[FileOf(name)];
  // The answer may be older than a change that this client has made meanwhile.
  if (changes == changes_) return contents[KeyOf(kind, name)] = stored;
  contents.erase(KeyOf(kind, name));
  return stored;
}

void Catalog::Forget(std::string_view file) {
  const absl::MutexLock lock(mutex_);
  ++changes_;
  files_.erase(file);
}

absl::StatusOr<const Stored*> Lookups::Find(StoredKind kind, const std::string& name) {
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<const Stored> stored, catalog_.Find(kind, name, deadline_));
  return found_.emplace_back(std::move(stored)).get();
}

absl::StatusOr<bool> Lookups::Refresh() const {
  bool changed = false;
  for (const std::shared_ptr<const Stored>& old : found_) {
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const Stored> now, catalog_.Fetch(old->kind, old->name, deadline_));
    changed |= now->version != old->version;
  }
  return changed;
}

}  // namespace gemmserve
