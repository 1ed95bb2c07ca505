// How much of its disk the store may take.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "tensor/file.h"

namespace gemmserve {

// Thread-safe. It looks at the directory each time, so it counts what other servers and users put there.
class Space {
 public:
  // With or without a limit, a little of the disk is left free for others.
  Space(std::filesystem::path directory, std::optional<int64_t> limit_bytes)
      : directory_(std::move(directory)), limit_bytes_(limit_bytes) {}

  // Uploads in progress included.
  int64_t used_bytes() const;
  // What that can grow to.
  int64_t limit_bytes() const;

  // Grows `upload`, a file in the directory that is to replace `destination`, to `bytes`. Or RESOURCE_EXHAUSTED.
  absl::Status Claim(const File& upload, int64_t bytes, const std::filesystem::path& destination);

 private:
  int64_t spare_bytes() const;

  const std::filesystem::path directory_;
  const std::optional<int64_t> limit_bytes_;
  absl::Mutex claiming_;
};

}  // namespace gemmserve
