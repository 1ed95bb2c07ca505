#include "client/cli/progress.h"

#include <unistd.h>

#include <cstdio>
#include <memory>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

namespace gemmserve::cli {
namespace {

struct Bar {
  absl::Time next_draw = absl::Now() + absl::Milliseconds(300);
  bool drawn = false;

  ~Bar() {
    if (drawn) std::fputs("\r\x1b[K", stderr);
  }
};

}  // namespace

Progress ProgressBar(const std::string& label) {
  if (isatty(STDERR_FILENO) == 0) return {};
  return [label, bar = std::make_shared<Bar>()](int64_t done, int64_t total) {
    constexpr int64_t kWidth = 40;
    if (absl::Now() < bar->next_draw) return;
    bar->next_draw = absl::Now() + absl::Milliseconds(100);
    bar->drawn = true;
    absl::FPrintF(stderr, "\r%s [%-*s] %3d%%", label, kWidth, std::string(kWidth * done / total, '='),
                  100 * done / total);
  };
}

}  // namespace gemmserve::cli
