// A client's POSIX shared memory object, which the client may remove or shrink at any time.
//
// The server's own code never touches the mapping, which could fault. Either the device does, whose pages are pinned,
// or the bytes go through the file descriptor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/engine/engine.h"
#include "tensor/file.h"

namespace gemmserve {

class SharedRegion {
 public:
  static absl::StatusOr<SharedRegion> Open(const std::string& key);

  // Whether the object starts with `bytes`.
  bool StartsWith(std::string_view bytes) const;

  absl::Status Attach(Engine& engine);

  const File& file() const { return file_; }
  int64_t size() const { return size_; }
  // Where the engine can use the region as it is. Null if it needs copies.
  std::byte* direct() const { return pinned_ ? mapping_.get() : nullptr; }

  absl::Status Read(int64_t offset, std::span<std::byte> bytes) const;
  // Writes the elements of `stack`, and not its padding.
  absl::Status Write(int64_t offset, const ConstStack& stack) const;
  // FAILED_PRECONDITION if it has shrunk, so that the pinned pages may no longer be the client's.
  absl::Status CheckIntact() const;

 private:
  explicit SharedRegion(File file) : file_(std::move(file)) {}

  File file_;
  int64_t size_ = 0;
  std::shared_ptr<std::byte> mapping_;
  std::shared_ptr<void> pinned_;
};

}  // namespace gemmserve
