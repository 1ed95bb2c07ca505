#include "server/store/space.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace gemmserve {
namespace {

// Or a twentieth of a small disk.
constexpr uintmax_t kLeftFreeBytes = 256 << 20;
constexpr int64_t kUnknownBytes = int64_t{1} << 60;

int64_t SizeOrZero(const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  return error ? 0 : static_cast<int64_t>(size);
}

}  // namespace

int64_t Space::used_bytes() const {
  int64_t bytes = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory_, error), end; entry != end; entry.increment(error)) {
    bytes += SizeOrZero(entry->path());
  }
  return bytes;
}

int64_t Space::spare_bytes() const {
  std::error_code error;
  const std::filesystem::space_info disk = std::filesystem::space(directory_, error);
  // Some network and FUSE file systems state no size.
  if (error || disk.capacity == 0 || disk.available > kUnknownBytes) return kUnknownBytes;
  return static_cast<int64_t>(disk.available - std::min({disk.available, disk.capacity / 20, kLeftFreeBytes}));
}

int64_t Space::limit_bytes() const {
  return std::min(used_bytes() + spare_bytes(), limit_bytes_.value_or(kUnknownBytes));
}

absl::Status Space::Claim(const File& upload, int64_t bytes, const std::filesystem::path& destination) {
  ABSL_ASSIGN_OR_RETURN(const struct stat status, upload.Stat());
  const absl::MutexLock lock(claiming_);
  if (const int64_t room = spare_bytes(); bytes > room) {
    return absl::ResourceExhaustedError(
        absl::StrCat("it has ", bytes, " bytes, and the store's disk has room for ", room));
  }
  if (limit_bytes_) {
    const int64_t others = used_bytes() - status.st_size - SizeOrZero(destination);
    if (bytes > *limit_bytes_ - others) {
      return absl::ResourceExhaustedError(absl::StrCat("it has ", bytes, " bytes, other files have ", others,
                                                       ", and the store's limit is ", *limit_bytes_, " (--store-mib)"));
    }
  }
  if (bytes <= status.st_size) return absl::OkStatus();
  // The size alone shows the claim to others, on a file system that cannot set blocks aside.
  const bool grown = (fallocate(upload.descriptor(), 0, 0, bytes) == 0 || errno == EOPNOTSUPP) &&
                     ftruncate(upload.descriptor(), bytes) == 0;
  return absl::ErrnoToStatus(grown ? 0 : errno, "cannot make room for it");
}

}  // namespace gemmserve
