// The directory of safetensors files. Others may change it too, and it may be read-only.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "tensor/file.h"
#include "tensor/model.h"
#include "tensor/safetensors.h"

namespace gemmserve {

struct StoredModel : Model {
  ModelSignature signature;
};

// One version of a file. It stays readable after the file is replaced or deleted.
struct StoredFile {
  std::string name;
  int64_t version;
  int64_t size_bytes;
  File file;
  SafetensorsHeader header;
  absl::StatusOr<StoredModel> model;  // Or why the file cannot be run.
  // Set once the store has another version, or none.
  mutable std::atomic<bool> outdated = false;

  // Whether the metadata lists layers, and those are wrong.
  bool has_broken_model() const { return !model.ok() && header.metadata().contains(kModelKey); }

  // UNAVAILABLE if someone has written into this very file since it was opened, so that what was read may be mixed.
  absl::Status CheckUnchanged() const;
};

// "NAME" or "NAME/TENSOR".
struct TensorReference {
  std::string_view file;
  std::optional<std::string_view> tensor;

  static TensorReference Parse(std::string_view text);
};

// Thread-safe. Errors name the file, never the directory. A name that could not be a file's is INVALID_ARGUMENT.
class Store {
 public:
  // Creates the directory if need be, and removes what interrupted uploads left in it.
  static absl::StatusOr<std::unique_ptr<Store>> Open(const std::filesystem::path& directory);

  // The version that the store last saw. Touches the disk only the first time. UNAVAILABLE while the file is being
  // copied in.
  absl::StatusOr<std::shared_ptr<const StoredFile>> Get(std::string_view name);
  // The version on disk now, which Get does not keep open.
  absl::StatusOr<std::shared_ptr<const StoredFile>> Read(std::string_view name) const;

  // Sorted.
  absl::StatusOr<std::vector<std::string>> Names() const;

  // An upload appends to the result of Begin. Commit checks it, and returns once it is on disk and Get returns it.
  absl::StatusOr<AtomicFile> Begin(std::string_view name) const;
  absl::StatusOr<std::shared_ptr<const StoredFile>> Commit(std::string_view name, AtomicFile upload);

  absl::Status Delete(std::string_view name);

  // Forgets what others have replaced or removed: one file, or all.
  void Refresh(std::string_view name);
  void Refresh();

 private:
  explicit Store(std::filesystem::path directory) : directory_(std::move(directory)) {}
  absl::StatusOr<std::filesystem::path> PathOf(std::string_view name) const;
  bool IsCurrent(const StoredFile& file) const;

  const std::filesystem::path directory_;
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<const StoredFile>> open_ ABSL_GUARDED_BY(mutex_);
  uint64_t refreshes_ ABSL_GUARDED_BY(mutex_) = 0;
};

// `status` with the file's name before its message.
absl::Status AboutFile(std::string_view name, const absl::Status& status);

}  // namespace gemmserve
