// One version of a file of the store.
#pragma once

#include <sys/stat.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "tensor/file.h"
#include "tensor/model.h"
#include "tensor/safetensors.h"

namespace gemmserve {

// The same on every machine that mounts the directory.
int64_t VersionOf(const struct stat& status);

// The bytes of one version. While its descriptor is open they outlive a replacement or a deletion. After Close they are
// found by their path, or are UNAVAILABLE. Thread-safe.
class VersionedFile {
 public:
  VersionedFile(File file, std::filesystem::path path, int64_t version)
      : path_(std::move(path)), version_(version), open_(std::make_shared<File>(std::move(file))) {}

  absl::StatusOr<std::shared_ptr<const File>> Open() const;
  absl::Status ReadAt(int64_t offset, std::span<std::byte> bytes) const;
  // UNAVAILABLE if someone has written into `opened`, so that what was read from it may be mixed.
  absl::Status CheckUnchanged(const File& opened) const;
  void Close() const;

 private:
  const std::filesystem::path path_;
  const int64_t version_;
  mutable absl::Mutex mutex_;
  mutable std::shared_ptr<const File> open_ ABSL_GUARDED_BY(mutex_);
};

struct StoredModel : Model {
  ModelSignature signature;
};

struct StoredFile {
  // Reads the header of `file`, which is or will be at `path`.
  static absl::StatusOr<std::shared_ptr<const StoredFile>> Of(std::string_view name, const std::filesystem::path& path,
                                                              File file);

  // Whether the metadata lists layers, and those are wrong.
  bool has_broken_model() const { return !model.ok() && header.metadata().contains(kModelKey); }
  // As VersionedFile's.
  absl::Status CheckUnchanged() const;

  std::string name;
  int64_t version;
  int64_t size_bytes;
  VersionedFile file;
  SafetensorsHeader header;
  absl::StatusOr<StoredModel> model;  // Or why the file cannot be run.
  // Set once the store has another version, or none.
  mutable std::atomic<bool> outdated = false;
};

// `status` with the file's name before its message.
absl::Status AboutFile(std::string_view name, const absl::Status& status);

}  // namespace gemmserve
