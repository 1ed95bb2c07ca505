#include "server/store/store.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "server/store/unfinished.h"
#include "tensor/text.h"
#include "utf8_validity.h"

namespace gemmserve {
namespace {

constexpr std::string_view kExtension = ".safetensors";
constexpr size_t kMaxNameBytes = 200;

bool IsValidName(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameBytes && name[0] != '.' && utf8_range::IsStructurallyValid(name) &&
         std::ranges::none_of(name, [](char c) { return c == '/' || c == '\\' || absl::ascii_iscntrl(c); });
}

// The same on every machine that mounts the directory. It fits a double, which is what JSON readers make of it.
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

absl::StatusOr<StoredModel> ModelOf(const SafetensorsHeader& header) {
  ABSL_ASSIGN_OR_RETURN(std::optional<Model> model, Model::Of(header));
  if (!model) return absl::FailedPreconditionError("it is not a model, since it lists no layers and is not one matrix");
  ABSL_ASSIGN_OR_RETURN(const ModelSignature signature, model->Signature(header.tensors()));
  return StoredModel{*std::move(model), signature};
}

absl::StatusOr<std::shared_ptr<const StoredFile>> Describe(std::string_view name, absl::StatusOr<File> file) {
  ABSL_RETURN_IF_ERROR(file.status());
  ABSL_ASSIGN_OR_RETURN(const struct stat status, file->Stat());
  ABSL_ASSIGN_OR_RETURN(SafetensorsHeader header, SafetensorsHeader::Read(*file));
  absl::StatusOr<StoredModel> model = ModelOf(header);
  return std::make_shared<StoredFile>(std::string(name), VersionOf(status), status.st_size, *std::move(file),
                                      std::move(header), std::move(model));
}

absl::Status NotStored(std::string_view name) {
  return absl::NotFoundError(absl::StrCat("no file ", Quote(name), " is stored"));
}

// To a client, PERMISSION_DENIED would mean that its credentials were refused.
absl::Status AboutChange(std::string_view name, const absl::Status& status) {
  if (!absl::IsPermissionDenied(status)) return AboutFile(name, status);
  return AboutFile(name, absl::FailedPreconditionError(absl::StrCat("the store is read-only: ", status.message())));
}

}  // namespace

absl::Status AboutFile(std::string_view name, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat("file ", Quote(name), ": ", status.message())};
}

absl::Status StoredFile::CheckUnchanged() const {
  ABSL_ASSIGN_OR_RETURN(const struct stat status, file.Stat());
  if (VersionOf(status) == version) return absl::OkStatus();
  return AboutFile(name, absl::UnavailableError("it changed while it was being read"));
}

TensorReference TensorReference::Parse(std::string_view text) {
  const size_t slash = text.find('/');
  if (slash == std::string_view::npos) return {text};
  return {text.substr(0, slash), text.substr(slash + 1)};
}

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const std::filesystem::path& directory) {
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(directory, error).lexically_normal();
  std::filesystem::path existing = absolute;
  while (existing.has_relative_path() && !std::filesystem::exists(existing, error)) existing = existing.parent_path();
  std::filesystem::create_directories(absolute, error);
  if (error) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot use ", Quote(directory.native()), " as the store: ", error.message()));
  }
  // An upload is only as durable as the directories above it.
  for (std::filesystem::path created = absolute; created != existing; created = created.parent_path()) {
    ABSL_RETURN_IF_ERROR(SyncDirectory(created.parent_path()));
  }
  AtomicFile::RemoveAbandoned(absolute);
  return std::unique_ptr<Store>(new Store(absolute));
}

absl::StatusOr<std::filesystem::path> Store::PathOf(std::string_view name) const {
  if (IsValidName(name)) return directory_ / absl::StrCat(name, kExtension);
  return absl::InvalidArgumentError(absl::StrCat(
      Quote(name), " is not a valid name: a name has 1 to ", kMaxNameBytes,
      " bytes of UTF-8 without slashes, backslashes or control characters, and does not start with a dot"));
}

absl::StatusOr<std::shared_ptr<const StoredFile>> Store::Read(std::string_view name) const {
  ABSL_ASSIGN_OR_RETURN(const std::filesystem::path path, PathOf(name));
  absl::StatusOr<std::shared_ptr<const StoredFile>> file = Describe(name, File::Open(path));
  if (file.ok()) {
    ABSL_RETURN_IF_ERROR(AboutFile(name, CheckFinished((*file)->file)));
    return file;
  }
  if (absl::IsNotFound(file.status())) return NotStored(name);
  return AboutFile(name, absl::FailedPreconditionError(file.status().message()));
}

absl::StatusOr<std::shared_ptr<const StoredFile>> Store::Get(std::string_view name) {
  while (true) {
    uint64_t refreshes = 0;
    {
      const absl::ReaderMutexLock lock(mutex_);
      if (const auto found = open_.find(name); found != open_.end()) return found->second;
      refreshes = refreshes_;
    }
    ABSL_ASSIGN_OR_RETURN(std::shared_ptr<const StoredFile> file, Read(name));
    const absl::MutexLock lock(mutex_);
    // An upload that was acknowledged meanwhile must not be hidden by the version before it.
    if (refreshes == refreshes_ || IsCurrent(*file)) return open_.try_emplace(name, std::move(file)).first->second;
  }
}

absl::StatusOr<std::vector<std::string>> Store::Names() const {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory_, error), end; entry != end; entry.increment(error)) {
    std::string name = entry->path().stem();
    if (entry->path().extension() == kExtension && IsValidName(name)) names.push_back(std::move(name));
  }
  if (error) return absl::FailedPreconditionError(absl::StrCat("cannot list the store: ", error.message()));
  std::ranges::sort(names);
  return names;
}

absl::StatusOr<AtomicFile> Store::Begin(std::string_view name) const {
  ABSL_ASSIGN_OR_RETURN(const std::filesystem::path path, PathOf(name));
  absl::StatusOr<AtomicFile> upload = AtomicFile::Create(path);
  if (!upload.ok()) return AboutChange(name, upload.status());
  return upload;
}

absl::StatusOr<std::shared_ptr<const StoredFile>> Store::Commit(std::string_view name, AtomicFile upload) {
  // The kernel's own timestamps are too coarse to tell quick replacements apart.
  const timespec now = absl::ToTimespec(absl::Now());
  futimens(upload.file().descriptor(), std::array{now, now}.data());
  absl::StatusOr<std::shared_ptr<const StoredFile>> file =
      Describe(name, File::Adopt(dup(upload.file().descriptor()), "read the upload"));
  if (!file.ok()) return AboutFile(name, absl::InvalidArgumentError(file.status().message()));
  if ((*file)->has_broken_model())
    return AboutFile(name, absl::InvalidArgumentError((*file)->model.status().message()));
  const absl::Status committed = upload.Commit(AtomicFile::Durability::kOnDisk);
  Refresh(name);
  ABSL_RETURN_IF_ERROR(AboutChange(name, committed));
  return file;
}

absl::Status Store::Delete(std::string_view name) {
  ABSL_ASSIGN_OR_RETURN(const std::filesystem::path path, PathOf(name));
  const int error = unlink(path.c_str()) == 0 ? 0 : errno;
  Refresh(name);
  if (error == ENOENT) return NotStored(name);
  ABSL_RETURN_IF_ERROR(AboutChange(name, absl::ErrnoToStatus(error, "cannot delete it")));
  return SyncDirectory(directory_);
}

bool Store::IsCurrent(const StoredFile& file) const {
  struct stat status{};
  return stat(PathOf(file.name).value_or("").c_str(), &status) == 0 && VersionOf(status) == file.version;
}

void Store::Refresh(std::string_view name) {
  std::shared_ptr<const StoredFile> file;  // Closing a deleted file can take long, so it dies outside the lock.
  {
    const absl::MutexLock lock(mutex_);
    ++refreshes_;
    const auto found = open_.find(name);
    if (found == open_.end()) return;
    file = found->second;
  }
  if (IsCurrent(*file)) return;
  file->outdated = true;
  const absl::MutexLock lock(mutex_);
  if (const auto found = open_.find(name); found != open_.end() && found->second == file) open_.erase(found);
}

void Store::Refresh() {
  std::vector<std::string> names;
  {
    const absl::ReaderMutexLock lock(mutex_);
    for (const auto& [name, file] : open_) names.push_back(name);
  }
  for (const std::string& name : names) Refresh(name);
}

}  // namespace gemmserve
