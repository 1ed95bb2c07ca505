// Things that one call lends to others under a name that cannot be guessed.
#pragma once

#include <sys/random.h>

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"

namespace gemmserve {

inline std::string RandomToken() {
  std::string bytes(16, '\0');
  PCHECK(getrandom(bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  return absl::BytesToHexString(bytes);
}

// Thread-safe.
template <typename T>
class Registry {
 public:
  static constexpr size_t kMostItems = 256;

  // The item's name. It is found until that dies, and lives for as long as anyone who found it keeps it.
  absl::StatusOr<std::shared_ptr<const std::string>> Add(const std::shared_ptr<const T>& item) {
    const absl::MutexLock lock(mutex_);
    if (items_.size() == kMostItems) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the server already has its limit of ", kMostItems, " of these"));
    }
    const std::string& name = items_.emplace(RandomToken(), item).first->first;
    return std::shared_ptr<const std::string>(new std::string(name), [this](const std::string* dead) {
      const std::unique_ptr<const std::string> owner(dead);
      const std::shared_ptr<const T> last = Find(*dead);  // It dies outside the lock.
      const absl::MutexLock erasing(mutex_);
      items_.erase(*dead);
    });
  }

  // Null if there is none.
  std::shared_ptr<const T> Find(std::string_view name) const {
    const absl::ReaderMutexLock lock(mutex_);
    const auto found = items_.find(name);
    return found == items_.end() ? nullptr : found->second;
  }

 private:
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<const T>> items_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gemmserve
