#include "server/store/stored_file.h"

#include <array>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

absl::Status Changed() { return absl::UnavailableError("it changed while it was being read"); }

absl::StatusOr<StoredModel> ModelOf(const SafetensorsHeader& header) {
  ABSL_ASSIGN_OR_RETURN(std::optional<Model> model, Model::Of(header));
  if (!model) return absl::FailedPreconditionError("it is not a model, since it lists no layers and is not one matrix");
  ABSL_ASSIGN_OR_RETURN(const ModelSignature signature, model->Signature(header.tensors()));
  return StoredModel{*std::move(model), signature};
}

}  // namespace

// It fits a double, which is what JSON readers make of it.
int64_t VersionOf(const struct stat& status) {
  uint64_t hash = 0;
  for (const uint64_t part : std::array<uint64_t, 4>{status.st_ino, static_cast<uint64_t>(status.st_size),
                                                     static_cast<uint64_t>(status.st_mtim.tv_sec),
                                                     static_cast<uint64_t>(status.st_mtim.tv_nsec)}) {
    hash = (hash ^ part) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32;
  }
  return static_cast<int64_t>(hash >> 12) + 1;
}

absl::StatusOr<std::shared_ptr<const File>> VersionedFile::Open() const {
  {
    const absl::MutexLock lock(mutex_);
    if (open_) return open_;
  }
  absl::StatusOr<File> file = File::Open(path_);
  if (absl::IsNotFound(file.status())) return Changed();
  if (!file.ok()) return absl::FailedPreconditionError(file.status().message());
  ABSL_RETURN_IF_ERROR(CheckUnchanged(*file));
  return std::make_shared<File>(*std::move(file));
}

absl::Status VersionedFile::ReadAt(int64_t offset, std::span<std::byte> bytes) const {
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const File> file, Open());
  return file->ReadAt(offset, bytes);
}

absl::Status VersionedFile::CheckUnchanged(const File& opened) const {
  ABSL_ASSIGN_OR_RETURN(const struct stat status, opened.Stat());
  return VersionOf(status) == version_ ? absl::OkStatus() : Changed();
}

void VersionedFile::Close() const {
  std::shared_ptr<const File> closing;
  const absl::MutexLock lock(mutex_);
  closing.swap(open_);
}

absl::StatusOr<std::shared_ptr<const StoredFile>> StoredFile::Of(std::string_view name,
                                                                 const std::filesystem::path& path, File file) {
  ABSL_ASSIGN_OR_RETURN(const struct stat status, file.Stat());
  ABSL_ASSIGN_OR_RETURN(SafetensorsHeader header, SafetensorsHeader::Read(file));
  absl::StatusOr<StoredModel> model = ModelOf(header);
  const int64_t version = VersionOf(status);
  return std::shared_ptr<const StoredFile>(new StoredFile{std::string(name),
                                                          version,
                                                          status.st_size,
                                                          {std::move(file), path, version},
                                                          std::move(header),
                                                          std::move(model)});
}

absl::Status StoredFile::CheckUnchanged() const {
  const absl::StatusOr<std::shared_ptr<const File>> opened = file.Open();
  return AboutFile(name, opened.ok() ? file.CheckUnchanged(**opened) : opened.status());
}

absl::Status AboutFile(std::string_view name, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat("file ", Quote(name), ": ", status.message())};
}

}  // namespace gemmserve
