#include "tensor/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "absl/random/random.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace gemmserve {
namespace {

constexpr std::string_view kHiddenPrefix = ".gemmserve-partial-";

absl::Status CheckCall(int64_t result, std::string_view doing) {
  return result >= 0 ? absl::OkStatus() : absl::ErrnoToStatus(errno, absl::StrCat("cannot ", doing));
}

}  // namespace

absl::StatusOr<File> File::Adopt(int descriptor, std::string_view doing) {
  ABSL_RETURN_IF_ERROR(CheckCall(descriptor, doing));
  return File(descriptor);
}

absl::StatusOr<File> File::Open(const std::filesystem::path& path) {
  // Opening a FIFO would otherwise wait for a writer.
  ABSL_ASSIGN_OR_RETURN(File file, Adopt(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "open the file"));
  ABSL_ASSIGN_OR_RETURN(const struct stat status, file.Stat());
  if (!S_ISREG(status.st_mode)) {
    return absl::FailedPreconditionError(S_ISDIR(status.st_mode) ? "it is a directory" : "it is not a regular file");
  }
  return file;
}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::StatusOr<struct stat> File::Stat() const {
  struct stat status{};
  ABSL_RETURN_IF_ERROR(CheckCall(fstat(descriptor_, &status), "examine the file"));
  return status;
}

absl::Status File::ReadAt(int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(descriptor_, bytes.data(), bytes.size(), offset));
    ABSL_RETURN_IF_ERROR(CheckCall(count, "read the file"));
    if (count == 0)
      return absl::FailedPreconditionError(
          absl::StrCat("the file is truncated at byte ", offset, "; copy or download it again"));
    bytes = bytes.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

absl::Status File::WriteAt(int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pwrite(descriptor_, bytes.data(), bytes.size(), offset));
    ABSL_RETURN_IF_ERROR(CheckCall(count, "write the file"));
    bytes = bytes.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<std::byte>> File::Map(int64_t bytes, bool writable) const {
  void* data = mmap(nullptr, bytes, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, descriptor_, 0);
  ABSL_RETURN_IF_ERROR(CheckCall(data == MAP_FAILED ? -1 : 0, "map the file"));
  return std::shared_ptr<std::byte>(static_cast<std::byte*>(data),
                                    [bytes](std::byte* mapped) { munmap(mapped, bytes); });
}

absl::StatusOr<AtomicFile> AtomicFile::Create(const std::filesystem::path& destination) {
  absl::BitGen random;
  while (true) {
    std::filesystem::path hidden = destination;
    hidden.replace_filename(absl::StrCat(kHiddenPrefix, absl::Hex(absl::Uniform<uint64_t>(random))));
    ABSL_ASSIGN_OR_RETURN(
        File file, File::Adopt(open(hidden.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666), "create the file"));
    AtomicFile created(std::move(file), std::move(hidden), destination);
    // The lock tells RemoveAbandoned that the writer lives. It may have come between the creation and the lock.
    ABSL_RETURN_IF_ERROR(CheckCall(TEMP_FAILURE_RETRY(flock(created.file_.descriptor(), LOCK_EX)), "lock the file"));
    ABSL_ASSIGN_OR_RETURN(const struct stat status, created.file_.Stat());
    if (status.st_nlink > 0) return created;
  }
}

absl::StatusOr<AtomicFile> AtomicFile::CreateOutput(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (exists(status) && !is_regular_file(status)) return absl::FailedPreconditionError("it is not a regular file");
  const std::filesystem::path destination = exists(status) ? canonical(path, error) : absolute(path, error);
  ABSL_RETURN_IF_ERROR(absl::ErrnoToStatus(error.value(), "cannot create the file"));
  RemoveAbandoned(destination.parent_path());
  ABSL_ASSIGN_OR_RETURN(AtomicFile created, Create(destination));
  if (exists(status)) fchmod(created.file_.descriptor(), static_cast<mode_t>(status.permissions()));
  return created;
}

void AtomicFile::RemoveAbandoned(const std::filesystem::path& directory) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; entry != end; entry.increment(error)) {
    if (!entry->path().filename().native().starts_with(kHiddenPrefix)) continue;
    const absl::StatusOr<File> file = File::Open(entry->path());
    if (file.ok() && flock(file->descriptor(), LOCK_SH | LOCK_NB) == 0) unlink(entry->path().c_str());
  }
}

AtomicFile::AtomicFile(AtomicFile&& other) noexcept
    : file_(std::move(other.file_)),
      hidden_(std::exchange(other.hidden_, {})),
      destination_(std::move(other.destination_)),
      size_(other.size_) {}

AtomicFile::~AtomicFile() {
  if (!hidden_.empty()) unlink(hidden_.c_str());
}

absl::Status AtomicFile::Append(std::string_view bytes) {
  return file_.WriteAt(std::exchange(size_, size_ + std::ssize(bytes)), std::as_bytes(std::span(bytes)));
}

absl::Status AtomicFile::Commit(Durability durability) {
  const bool on_disk = durability == Durability::kOnDisk;
  ABSL_RETURN_IF_ERROR(CheckCall(on_disk ? fsync(file_.descriptor()) : 0, "write the file to disk"));
  ABSL_RETURN_IF_ERROR(CheckCall(rename(hidden_.c_str(), destination_.c_str()), "put the file in place"));
  hidden_.clear();
  return on_disk ? SyncDirectory(std::filesystem::absolute(destination_).parent_path()) : absl::OkStatus();
}

absl::Status SyncDirectory(const std::filesystem::path& directory) {
  ABSL_ASSIGN_OR_RETURN(const File file,
                        File::Adopt(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open the directory"));
  return CheckCall(fsync(file.descriptor()), "write the directory to disk");
}

}  // namespace gemmserve
