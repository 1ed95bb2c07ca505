#include "server/rpc/shared_region.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "proto/errors.h"
#include "tensor/text.h"

namespace gemmserve {

absl::StatusOr<SharedRegion> SharedRegion::Open(const std::string& key) {
  absl::StatusOr<File> file = File::Adopt(shm_open(key.c_str(), O_RDWR | O_NONBLOCK, 0), "be opened");
  if (!file.ok()) {
    return wire::InvalidField("key", absl::StrCat(Quote(key), " ", file.status().message()),
                              absl::StatusCode::kFailedPrecondition);
  }
  return SharedRegion(*std::move(file));
}

bool SharedRegion::StartsWith(std::string_view bytes) const {
  std::string start(bytes.size(), '\0');
  return file_.ReadAt(0, std::as_writable_bytes(std::span(start))).ok() && start == bytes;
}

absl::Status SharedRegion::Attach(Engine& engine) {
  ABSL_ASSIGN_OR_RETURN(const struct stat status, file_.Stat());
  size_ = status.st_size;
  // Pinning the holes of a sparse object would make the server pay for its memory.
  if (status.st_blocks * 512 < size_) {
    return absl::FailedPreconditionError("the shared memory has holes; allocate it with posix_fallocate, or fill it");
  }
  ABSL_ASSIGN_OR_RETURN(mapping_, file_.Map(size_, /*writable=*/true));
  ABSL_ASSIGN_OR_RETURN(pinned_, engine.Pin({mapping_.get(), static_cast<size_t>(size_)}));
  return absl::OkStatus();
}

absl::Status SharedRegion::CheckIntact() const {
  ABSL_ASSIGN_OR_RETURN(const struct stat status, file_.Stat());
  if (status.st_size >= size_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the shared memory has shrunk from ", size_, " to ", status.st_size, " bytes"));
}

absl::Status SharedRegion::Read(int64_t offset, std::span<std::byte> bytes) const {
  ABSL_RETURN_IF_ERROR(CheckIntact());
  return file_.ReadAt(offset, bytes);
}

absl::Status SharedRegion::Write(int64_t offset, const ConstStack& stack) const {
  ABSL_RETURN_IF_ERROR(CheckIntact());
  const ConstView& first = stack.first;
  auto write = [&](const std::byte* from, int64_t bytes) {
    return file_.WriteAt(offset + (from - first.data), {from, static_cast<size_t>(bytes)});
  };
  if (stack.span_bytes() == stack.count * first.dense_bytes()) return write(first.data, stack.span_bytes());
  for (int64_t index = 0; index < stack.count; ++index) {
    for (int64_t line = 0; line < first.lines(); ++line) {
      ABSL_RETURN_IF_ERROR(write(stack[index].data + line * first.line_stride() * SizeOf(first.type),
                                 first.line_length() * SizeOf(first.type)));
    }
  }
  return absl::OkStatus();
}

}  // namespace gemmserve
