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
// An upload that has this much has its whole header.
constexpr int64_t kHeadBytes = 8 + kMaxSafetensorsHeaderBytes;

bool IsValidName(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameBytes && name[0] != '.' && utf8_range::IsStructurallyValid(name) &&
         std::ranges::none_of(name, [](char c) { return c == '/' || c == '\\' || absl::ascii_iscntrl(c); });
}

absl::Status NotStored(std::string_view name) {
  return absl::NotFoundError(absl::StrCat("no file ", Quote(name), " is stored"));
}

absl::Status BadUpload(std::string_view name, const absl::Status& status) {
  return AboutFile(name, absl::InvalidArgumentError(status.message()));
}

// To a client, PERMISSION_DENIED would mean that its credentials were refused.
absl::Status AboutChange(std::string_view name, const absl::Status& status) {
  if (!absl::IsPermissionDenied(status)) return AboutFile(name, status);
  return AboutFile(name, absl::FailedPreconditionError(absl::StrCat("the store is read-only: ", status.message())));
}

}  // namespace

TensorReference TensorReference::Parse(std::string_view text) {
  const size_t slash = text.find('/');
  if (slash == std::string_view::npos) return {text};
  return {text.substr(0, slash), text.substr(slash + 1)};
}

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const std::filesystem::path& directory,
                                                   std::optional<int64_t> limit_bytes) {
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
  return std::unique_ptr<Store>(new Store(absolute, limit_bytes));
}

absl::StatusOr<std::filesystem::path> Store::PathOf(std::string_view name) const {
  if (IsValidName(name)) return directory_ / absl::StrCat(name, kExtension);
  return absl::InvalidArgumentError(absl::StrCat(
      Quote(name), " is not a valid name: a name has 1 to ", kMaxNameBytes,
      " bytes of UTF-8 without slashes, backslashes or control characters, and does not start with a dot"));
}

absl::StatusOr<std::shared_ptr<const StoredFile>> Store::Read(std::string_view name) const {
  ABSL_ASSIGN_OR_RETURN(const std::filesystem::path path, PathOf(name));
  absl::StatusOr<File> opened = File::Open(path);
  absl::StatusOr<std::shared_ptr<const StoredFile>> file =
      opened.ok() ? StoredFile::Of(name, path, *std::move(opened)) : opened.status();
  if (file.ok()) {
    ABSL_RETURN_IF_ERROR(AboutFile(name, CheckFinished(**(*file)->file.Open())));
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
    absl::ReleasableMutexLock lock(mutex_);
    // An upload that was acknowledged meanwhile must not be hidden by the version before it.
    if (refreshes != refreshes_ && !IsCurrent(*file)) continue;
    const auto [entry, added] = open_.try_emplace(name, file);
    if (!added) return entry->second;
    const std::shared_ptr<const StoredFile> oldest = std::exchange(recent_[opened_++ % kMostOpenFiles], file).lock();
    lock.Release();
    if (oldest) oldest->file.Close();
    return file;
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

absl::StatusOr<Store::Upload> Store::Begin(std::string_view name) const {
  ABSL_ASSIGN_OR_RETURN(std::filesystem::path path, PathOf(name));
  absl::StatusOr<AtomicFile> file = AtomicFile::Create(path);
  if (!file.ok()) return AboutChange(name, file.status());
  return Upload{std::string(name), std::move(path), *std::move(file)};
}

absl::Status Store::Append(Upload& upload, std::string_view bytes) {
  auto write = [&](std::string_view part) {
    upload.received += std::ssize(part);
    return AboutFile(upload.name, upload.file.Append(part));
  };
  if (!upload.claimed && upload.received + std::ssize(bytes) > kHeadBytes) {
    const std::string_view head = bytes.substr(0, kHeadBytes - upload.received);
    bytes.remove_prefix(head.size());
    ABSL_RETURN_IF_ERROR(write(head));
    const absl::StatusOr<int64_t> size = SafetensorsHeader::StatedSize(upload.file.file());
    if (!size.ok()) return BadUpload(upload.name, size.status());
    ABSL_RETURN_IF_ERROR(AboutFile(upload.name, space_.Claim(upload.file.file(), *size, upload.path)));
    upload.claimed = *size;
  }
  if (upload.claimed && upload.received + std::ssize(bytes) > *upload.claimed) {
    return BadUpload(upload.name, absl::InvalidArgumentError("the file goes on after its last tensor"));
  }
  return write(bytes);
}

absl::StatusOr<std::shared_ptr<const StoredFile>> Store::Commit(Upload upload) {
  const std::string& name = upload.name;
  const File& written = upload.file.file();
  if (upload.received < upload.claimed.value_or(0)) {
    return BadUpload(name, absl::InvalidArgumentError(absl::StrCat("the file is truncated: it has ", upload.received,
                                                                   " of ", upload.claimed.value_or(0), " bytes")));
  }
  // The kernel's own timestamps are too coarse to tell quick replacements apart.
  const timespec now = absl::ToTimespec(absl::Now());
  futimens(written.descriptor(), std::array{now, now}.data());
  ABSL_ASSIGN_OR_RETURN(File reader, File::Adopt(dup(written.descriptor()), "read the upload"));
  absl::StatusOr<std::shared_ptr<const StoredFile>> file = StoredFile::Of(name, upload.path, std::move(reader));
  if (!file.ok()) return BadUpload(name, file.status());
  if ((*file)->has_broken_model()) return BadUpload(name, (*file)->model.status());
  if (!upload.claimed) {
    ABSL_RETURN_IF_ERROR(AboutFile(name, space_.Claim(written, upload.received, upload.path)));
  }
  const absl::Status committed = upload.file.Commit(AtomicFile::Durability::kOnDisk);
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
