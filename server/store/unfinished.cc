#include "server/store/unfinished.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <optional>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"

namespace gemmserve {
namespace {

// Where Linux cannot say whether a file has a writer, it must have been left alone for this long.
constexpr absl::Duration kQuietTime = absl::Seconds(1);

// Linux grants a read lease only on a file that nobody has open for writing, and only to the file's owner. Network file
// systems refuse leases for other reasons too.
std::optional<bool> HasWriter(int descriptor) {
  // A writer that comes during the lease raises a signal, and SIGURG is one that does nothing.
  if (fcntl(descriptor, F_SETSIG, SIGURG) != 0) return std::nullopt;
  if (fcntl(descriptor, F_SETLEASE, F_RDLCK) == 0) {
    fcntl(descriptor, F_SETLEASE, F_UNLCK);
    return false;
  }
  struct statfs system{};
  if (errno != EAGAIN || fstatfs(descriptor, &system) != 0) return std::nullopt;
  if (system.f_type == NFS_SUPER_MAGIC || system.f_type == 0xff534d42 || system.f_type == 0xfe534d42)
    return std::nullopt;  // And SMB.
  return true;
}

}  // namespace

absl::Status CheckFinished(const File& file) {
  ABSL_ASSIGN_OR_RETURN(const struct stat status, file.Stat());
  const absl::Time written = absl::TimeFromTimespec(status.st_mtim);
  if (written != absl::TimeFromTimespec(status.st_ctim)) return absl::OkStatus();
  if (HasWriter(file.descriptor()).value_or(absl::AbsDuration(absl::Now() - written) < kQuietTime)) {
    return absl::UnavailableError("it is still being written");
  }
  if (lseek(file.descriptor(), status.st_size - 1, SEEK_DATA) < 0 && errno == ENXIO) {
    return absl::FailedPreconditionError(
        "its end was never written, as when a copy is interrupted; copy it again, or store it with gemmctl put");
  }
  return absl::OkStatus();
}

}  // namespace gemmserve
