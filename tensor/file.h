// Files with statuses. Errors do not name the path, which callers put in their own terms.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace gemmserve {

// An open file descriptor.
class File {
 public:
  // Opens a regular file for reading.
  static absl::StatusOr<File> Open(const std::filesystem::path& path);
  // Takes the result of a call like open(), or its errno.
  static absl::StatusOr<File> Adopt(int descriptor, std::string_view doing);

  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&& other) noexcept;
  ~File();

  int descriptor() const { return descriptor_; }
  absl::StatusOr<struct stat> Stat() const;

  // FAILED_PRECONDITION if the file ends first.
  absl::Status ReadAt(int64_t offset, std::span<std::byte> bytes) const;
  absl::Status WriteAt(int64_t offset, std::span<const std::byte> bytes) const;

  // Maps the first `bytes`, more than 0, as shared memory. The mapping outlives the File.
  absl::StatusOr<std::shared_ptr<std::byte>> Map(int64_t bytes, bool writable) const;

 private:
  explicit File(int descriptor) : descriptor_(descriptor) {}
  int descriptor_;
};

// A file that appears under its name whole or not at all. Until Commit it is a hidden file beside its destination,
// which the destructor removes.
class AtomicFile {
 public:
  static absl::StatusOr<AtomicFile> Create(const std::filesystem::path& destination);
  // For a path that a user names as an output. It writes through a symbolic link, keeps the permissions, refuses to
  // replace a device or a pipe, and removes what interrupted runs left in the directory.
  static absl::StatusOr<AtomicFile> CreateOutput(const std::filesystem::path& path);
  // Removes the hidden files in `directory` whose writers have died.
  static void RemoveAbandoned(const std::filesystem::path& directory);

  AtomicFile(AtomicFile&& other) noexcept;
  ~AtomicFile();

  const File& file() const { return file_; }
  absl::Status Append(std::string_view bytes);

  enum class Durability : uint8_t { kCached, kOnDisk };
  absl::Status Commit(Durability durability);

 private:
  AtomicFile(File file, std::filesystem::path hidden, std::filesystem::path destination)
      : file_(std::move(file)), hidden_(std::move(hidden)), destination_(std::move(destination)) {}

  File file_;
  std::filesystem::path hidden_;
  std::filesystem::path destination_;
  int64_t size_ = 0;
};

// Puts the creations, renames and removals in `directory` on disk.
absl::Status SyncDirectory(const std::filesystem::path& directory);

}  // namespace gemmserve
