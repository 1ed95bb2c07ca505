// Tells ThreadSanitizer what the prebuilt Abseil synchronises, which it cannot see. Each function here takes the place
// of the library's, and calls it.
#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include <string>

#include "absl/base/config.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

namespace {

// `rest` is the mangled name after the namespace.
template <typename Function>
Function* Original(const char* start, const char* rest) {
  const std::string release = ABSL_INTERNAL_TOKEN_STR(ABSL_OPTION_INLINE_NAMESPACE_NAME);
  const std::string name = start + ("4absl" + std::to_string(release.size()) + release + rest);
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name.c_str()));
}

void Acquire(const void* object) { __tsan_acquire(const_cast<void*>(object)); }
void Release(const void* object) { __tsan_release(const_cast<void*>(object)); }

}  // namespace

// The header calls this under the sanitizer, and the library was built without it.
#ifdef ABSL_HAVE_THREAD_SANITIZER
void absl::Mutex::Dtor() {}
#endif

void absl::Mutex::lock() {
  static auto* const original = Original<void(Mutex*)>("_ZN", "5Mutex4lockEv");
  original(this);
  Acquire(this);
}

void absl::Mutex::unlock() {
  static auto* const original = Original<void(Mutex*)>("_ZN", "5Mutex6unlockEv");
  Release(this);
  original(this);
}

void absl::Mutex::lock_shared() {
  static auto* const original = Original<void(Mutex*)>("_ZN", "5Mutex11lock_sharedEv");
  original(this);
  Acquire(this);
}

void absl::Mutex::unlock_shared() {
  static auto* const original = Original<void(Mutex*)>("_ZN", "5Mutex13unlock_sharedEv");
  Release(this);
  original(this);
}

void absl::ReleasableMutexLock::Release() {
  mu_->unlock();
  mu_ = nullptr;
}

bool absl::CondVar::WaitCommon(Mutex* mutex, synchronization_internal::KernelTimeout t) {
  static auto* const original = Original<bool(CondVar*, Mutex*, synchronization_internal::KernelTimeout)>(
      "_ZN", "7CondVar10WaitCommonEPNS0_5MutexENS0_24synchronization_internal13KernelTimeoutE");
  Release(mutex);
  const bool timed_out = original(this, mutex, t);
  Acquire(mutex);
  return timed_out;
}

void absl::Notification::Notify() {
  static auto* const original = Original<void(Notification*)>("_ZN", "12Notification6NotifyEv");
  Release(&notified_yet_);
  original(this);
}

void absl::Notification::WaitForNotification() const {
  static auto* const original = Original<void(const Notification*)>("_ZNK", "12Notification19WaitForNotificationEv");
  original(this);
  Acquire(&notified_yet_);
}
