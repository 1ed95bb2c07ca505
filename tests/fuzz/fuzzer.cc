// libFuzzer's entry points. FUZZ_TARGET chooses the target, whose seeds are written to the directory FUZZ_CORPUS.
#include <algorithm>
#include <cstdlib>

#include "absl/log/check.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/strings/str_cat.h"
#include "tests/fuzz/targets.h"
#include "tests/support/process.h"

namespace gemmserve::testing {
namespace {

const FuzzTarget& Chosen() {
  static const FuzzTarget chosen = [] {
    const char* name = std::getenv("FUZZ_TARGET");
    const std::vector<FuzzTarget> targets = FuzzTargets();
    const auto found = std::ranges::find(targets, name != nullptr ? name : "", &FuzzTarget::name);
    QCHECK(found != targets.end()) << "FUZZ_TARGET names no target";
    return *found;
  }();
  return chosen;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  // Protobuf would print a line for each string that is not UTF-8.
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverity::kFatal);
  const char* corpus = std::getenv("FUZZ_CORPUS");
  for (size_t i = 0; corpus != nullptr && i < Chosen().seeds.size(); ++i) {
    WriteWholeFile(absl::StrCat(corpus, "/seed", i), Chosen().seeds[i]);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Chosen().run({reinterpret_cast<const char*>(data), size});
  return 0;
}

}  // namespace gemmserve::testing
