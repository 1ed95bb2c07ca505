// Starts a server on loopback, overloads it for a set time, and checks every reply.
//
// Each round first measures what the server can do, and then offers it three times that.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <limits>
#include <thread>

#include "absl/log/check.h"
#include "absl/log/initialize.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/notification.h"
#include "tests/e2e/raw.h"
#include "tests/soak/traffic.h"
#include "tests/support/process.h"

namespace gemmserve::testing {
namespace {

constexpr double kOverload = 3;
constexpr double kUnpaced = std::numeric_limits<double>::infinity();

struct Flags {
  std::string server = "server/gemmserve";
  std::string device = "auto";
  double seconds = 600;
  double timeout_seconds = 2;
  bool only_correctness = false;
};

// Prints each check, and remembers whether all held.
struct Verdict {
  void Require(bool holds, const std::string& what) {
    absl::PrintF("%s  %s\n", holds ? "ok    " : "FAILED", what);
    passed &= holds;
  }
  bool passed = true;
};

void CheckAnswers(const Tally& all, Verdict& verdict) {
  std::string refused;
  for (const auto& [code, count] : all.refused)
    absl::StrAppend(&refused, ", ", count, " ", absl::StatusCodeToString(code));
  verdict.Require(all.wrong == 0 && all.right > 0,
                  absl::StrCat(all.sent, " requests: ", all.right, " right, ", all.wrong, " wrong", refused));
  verdict.Require(all.unanswered == 0, absl::StrCat(all.unanswered, " unanswered"));
  verdict.Require(all.unexplained.ok(),
                  "other errors: " + (all.unexplained.ok() ? "none" : all.unexplained.ToString()));
}

bool Soak(const Flags& flags) {
  const TemporaryDirectory store;
  Process server({flags.server, "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0", "--device", flags.device,
                  "--store", store.path(), "--connection-age-seconds", "3"});
  const std::string address = server.AwaitLine("serving on ").value_or("");
  QCHECK(!address.empty()) << flags.server << " did not start: " << server.output();
  const std::string metrics_address = server.AwaitLine("metrics on http://").value_or("");
  auto metric = [&](const std::string& name) { return MetricIn(HttpGet(metrics_address, "/metrics"), name); };
  auto mebibytes = [&] {
    return (static_cast<double>(server.PeakMemoryBytes()) + metric("gpu_memory_used_bytes")) / 0x1p20;
  };

  const std::unique_ptr<Client> client = Client::Connect(address).value();
  const v1::GetServerInfoResponse info = client->Info().value();
  const bool gpu = info.device() != "cpu";
  const std::unique_ptr<Mix> mix = Mix::Make(*client, gpu ? 4096 : 512, gpu ? 64 : 8).value();
  const int64_t saturating = gpu ? 256 : 32;
  Traffic traffic(address, *mix, absl::Seconds(flags.timeout_seconds));
  absl::Status swapped;
  absl::Notification done;
  std::jthread swapper([&] {
    while (!done.WaitForNotificationWithTimeout(absl::Milliseconds(100))) swapped.Update(mix->Swap(*client));
  });

  const int rounds = std::max(2, static_cast<int>(flags.seconds / 30));
  const absl::Duration round_time = absl::Seconds(flags.seconds / rounds);
  Tally all = traffic.Run(round_time / 10, kUnpaced, saturating);
  Tally peaks;
  Tally overloads;
  std::vector<double> memory;
  bool drained = true;
  absl::PrintF("%s (%s)\nround  peak requests/s  offered  good  peak rows/s  good rows/s  most MiB\n", info.device(),
               info.device_name());
  for (int round = 1; round <= rounds && all.unanswered + peaks.unanswered + overloads.unanswered == 0; ++round) {
    const Tally peak = traffic.Run(round_time / 5, kUnpaced, saturating);
    const Tally overload = traffic.Run(round_time * 4 / 5, kOverload * std::max(1.0, peak.Rate(peak.good)), 1 << 16);
    drained &= Eventually([&] { return metric("queue_depth") == 0 && metric("staging_used_bytes") == 0; });
    peaks.Add(peak);
    overloads.Add(overload);
    memory.push_back(mebibytes());
    absl::PrintF("%5d  %15.0f  %7.0f  %4.0f  %11.0f  %11.0f  %8.0f\n", round, peak.Rate(peak.good),
                 overload.Rate(overload.sent), overload.Rate(overload.good), peak.Rate(peak.good_rows),
                 overload.Rate(overload.good_rows), memory.back());
    std::fflush(stdout);
  }
  done.Notify();
  swapper.join();
  all.Add(peaks);
  all.Add(overloads);

  Verdict verdict;
  CheckAnswers(all, verdict);
  verdict.Require(swapped.ok(), absl::StrCat(mix->swaps(), " swaps (", swapped.ToString(), "), ", traffic.connections(),
                                             " channels"));
  verdict.Require(drained, "the queue and the staging memory were empty after each round");
  if (!flags.only_correctness && !memory.empty()) {
    const double offered = overloads.Rate(overloads.sent) / peaks.Rate(peaks.good);
    const double goodput = overloads.Rate(overloads.good_rows) / peaks.Rate(peaks.good_rows);
    verdict.Require(
        offered >= 0.9 * kOverload && goodput >= 0.8,
        absl::StrFormat("at %.1fx the peak's requests, goodput was %.0f%% of its rows", offered, 100 * goodput));
    const double halfway = memory[(memory.size() - 1) / 2];
    verdict.Require(
        memory.back() <= 1.1 * halfway + 32,
        absl::StrFormat("the most memory was %.0f MiB halfway, and %.0f MiB at the end", halfway, memory.back()));
  }
  absl::PrintF("        the server took %.0f s of CPU time\n", server.CpuSeconds());
  server.Signal(SIGTERM);
  const int exit_code = server.Wait();
  verdict.Require(exit_code == 0, absl::StrCat("the server exited with ", exit_code));
  if (!verdict.passed) absl::PrintF("%s", server.output());
  // With the server gone, every open call ends.
  if (all.unanswered > 0) traffic.Run(absl::ZeroDuration(), 1, 1);
  return verdict.passed;
}

}  // namespace
}  // namespace gemmserve::testing

int main(int argc, char** argv) {
  gemmserve::testing::Flags flags;
  CLI::App app("Overloads a server of its own on loopback, and checks every reply.", "soak");
  app.option_defaults()->always_capture_default();
  app.add_option("--server", flags.server, "The gemmserve program.");
  app.add_option("--device", flags.device, "As the server's flag.");
  app.add_option("--seconds", flags.seconds, "For how long to send.")->check(CLI::Range(1, 86400));
  app.add_option("--timeout-seconds", flags.timeout_seconds, "Of a request.")->check(CLI::Range(0.001, 600.0));
  app.add_flag("--only-correctness", flags.only_correctness, "Do not judge goodput or memory, as on a busy machine.");
  CLI11_PARSE(app, argc, argv);
  absl::InitializeLog();
  return gemmserve::testing::Soak(flags) ? 0 : 1;
}
