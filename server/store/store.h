// The directory of safetensors files. Others may change it too, and it may be read-only.
#pragma once

#include <array>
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
#include "server/store/space.h"
#include "server/store/stored_file.h"
#include "tensor/file.h"

namespace gemmserve {

// "NAME" or "NAME/TENSOR".
struct TensorReference {
  std::string_view file;
  std::optional<std::string_view> tensor;

  static TensorReference Parse(std::string_view text);
};

// Thread-safe. Errors name the file, never the directory. A name that could not be a file's is INVALID_ARGUMENT.
class Store {
 public:
  // Descriptors are kept for the versions that Get has read last.
  static constexpr size_t kMostOpenFiles = 256;

  struct Upload {
    std::string name;
    std::filesystem::path path;
    AtomicFile file;
    int64_t received = 0;
    std::optional<int64_t> claimed;
  };

  // Creates the directory if need be, and removes what interrupted uploads left in it.
  static absl::StatusOr<std::unique_ptr<Store>> Open(const std::filesystem::path& directory,
                                                     std::optional<int64_t> limit_bytes = {});

  // The version that the store last saw. Touches the disk only the first time. UNAVAILABLE while the file is being
  // copied in.
  absl::StatusOr<std::shared_ptr<const StoredFile>> Get(std::string_view name);
  // The version on disk now, which Get does not keep open.
  absl::StatusOr<std::shared_ptr<const StoredFile>> Read(std::string_view name) const;

  // Sorted.
  absl::StatusOr<std::vector<std::string>> Names() const;

  // A large upload is refused by its header if that is bad or if the file will not fit. Commit checks the rest, and
  // returns once the file is on disk and Get returns it.
  absl::StatusOr<Upload> Begin(std::string_view name) const;
  absl::Status Append(Upload& upload, std::string_view bytes);
  absl::StatusOr<std::shared_ptr<const StoredFile>> Commit(Upload upload);

  absl::Status Delete(std::string_view name);

  // Forgets what others have replaced or removed: one file, or all.
  void Refresh(std::string_view name);
  void Refresh();

  const Space& space() const { return space_; }

 private:
  Store(std::filesystem::path directory, std::optional<int64_t> limit_bytes)
      : directory_(std::move(directory)), space_(directory_, limit_bytes) {}
  absl::StatusOr<std::filesystem::path> PathOf(std::string_view name) const;
  bool IsCurrent(const StoredFile& file) const;

  const std::filesystem::path directory_;
  Space space_;
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<const StoredFile>> open_ ABSL_GUARDED_BY(mutex_);
  std::array<std::weak_ptr<const StoredFile>, kMostOpenFiles> recent_ ABSL_GUARDED_BY(mutex_);
  uint64_t opened_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t refreshes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gemmserve
