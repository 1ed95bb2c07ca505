#include <csignal>
#include <memory>
#include <nlohmann/json.hpp>

#include "absl/cleanup/cleanup.h"
#include "absl/random/random.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/load/load.h"

namespace gemmserve::cli {
namespace {

struct Arguments {
  WorkloadSpec spec{.n = 1024, .k = 1024};
  LoadOptions load{.sender = {.slots = 64}};
  double seconds = 3;
  bool json = false;
};

volatile std::sig_atomic_t interrupted = 0;

void Print(const Arguments& arguments, const LoadReport& report) {
  const WorkloadSpec& spec = arguments.spec;
  if (arguments.json) {
    const nlohmann::ordered_json json = {{"m", spec.m},
                                         {"n", spec.n},
                                         {"k", spec.k},
                                         {"dtype", Name(spec.type)},
                                         {"top_k", spec.top_k},
                                         {"seconds", report.seconds},
                                         {"succeeded", report.succeeded},
                                         {"failed", report.failed},
                                         {"wrong", report.wrong},
                                         {"requests_per_second", report.per_second},
                                         {"bytes_per_second", report.bytes_per_second},
                                         {"latency_seconds",
                                          {{"p50", report.p50},
                                           {"p90", report.p90},
                                           {"p99", report.p99},
                                           {"p99.9", report.p999},
                                           {"max", report.slowest}}}};
    absl::PrintF("%s\n", json.dump());
    return;
  }
  absl::PrintF("%d x %d x %d %s%s, at most %d in flight\n", spec.m, spec.n, spec.k, Name(spec.type),
               spec.top_k != 0 ? absl::StrCat(", top ", spec.top_k) : "", arguments.load.sender.slots);
  absl::PrintF("%.0f requests/s, %.3f GB/s\n", report.per_second, report.bytes_per_second / 1e9);
  absl::PrintF("latency in ms: p50 %.3f, p90 %.3f, p99 %.3f, p99.9 %.3f, max %.3f\n", 1e3 * report.p50,
               1e3 * report.p90, 1e3 * report.p99, 1e3 * report.p999, 1e3 * report.slowest);
  absl::PrintF("%d right, %d wrong, %d failed\n", report.succeeded, report.wrong, report.failed);
}

absl::Status Bench(const Session& session, Arguments arguments) {
  // The first Ctrl-C ends the load, so that the weights are still removed.
  std::signal(SIGINT, [](int) {
    interrupted = 1;
    std::signal(SIGINT, SIG_DFL);
  });
  arguments.load.is_interrupted = [] { return interrupted != 0; };
  arguments.load.duration = absl::Seconds(arguments.seconds);
  arguments.load.sender.security = session.security;
  // Rounding the scores would make ties of its own.
  arguments.spec.output = arguments.spec.top_k != 0 ? SumType(arguments.spec.type) : arguments.spec.type;
  arguments.spec.prefix = absl::StrCat("bench-", absl::Hex(absl::Uniform<uint32_t>(absl::BitGen())), "-");
  std::vector<std::string> stored;
  const absl::Cleanup remove = [&] {
    for (const std::string& name : stored) session.client.Delete(name).IgnoreError();
  };
  ABSL_ASSIGN_OR_RETURN(const Workload workload,
                        Workload::Make(arguments.spec, [&](const std::string& name, const Array& b) {
                          return session.client.Put(stored.emplace_back(name), b).status();
                        }));
  ABSL_ASSIGN_OR_RETURN(const LoadReport report, RunLoad(session.address, workload, arguments.load));
  Print(arguments, report);
  return report.first_failure;
}

}  // namespace

void AddBenchCommand(CLI::App& app, Action& action) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App& command =
      *app.add_subcommand("bench", "Load the server with products by temporary weights, and check every result.");
  command.option_defaults()->always_capture_default();
  // Sums of this many small integers are exact in FP32.
  const CLI::Validator side = CLI::Range(1, 1 << 22).description("");
  command.add_option("-m", arguments->spec.m, "Rows of A.")->check(side);
  command.add_option("-n", arguments->spec.n, "Columns of the weights.")->check(side);
  command.add_option("-k", arguments->spec.k, "Columns of A.")->check(side);
  AddChoice(command, "--dtype", arguments->spec.type, ChoicesOf(kDTypes), "The type of everything.")
      ->default_str("f16");
  command.add_option("--top-k", arguments->spec.top_k, "Ask for only this many values of each row, as f32 or f64.")
      ->check(CLI::Range(int64_t{0}, kMaxTopK).description(""));
  command.add_option("--weights", arguments->spec.weights, "How many weights to spread over.")
      ->check(CLI::Range(1, 100000).description(""));
  command.add_option("--in-flight", arguments->load.sender.slots, "The most requests at a time.")
      ->check(CLI::Range(1, 1 << 20).description(""));
  command
      .add_option("--rate", arguments->load.rate,
                  "Requests a second, with latency counted from when each was due. 0 sends as fast as answers come.")
      ->check(CLI::NonNegativeNumber.description(""));
  command.add_option("--seconds", arguments->seconds, "How long to measure.")
      ->check(CLI::Range(0.01, 86400.0).description(""));
  AddChoice(command, "--transport", arguments->load.sender.transport,
            std::map<std::string, Transport>{{"unary", Transport::kUnary},
                                             {"client", Transport::kClient},
                                             {"shared", Transport::kShared},
                                             {"inference", Transport::kInference}},
            "One call each; the client library's streams and row blocks; that with shared memory; or one call each in "
            "the Open Inference Protocol.")
      ->default_str("unary");
  command.add_flag("--json", arguments->json, "Print one JSON object.");
  command.callback(
      [&action, arguments] { action = [arguments](const Session& session) { return Bench(session, *arguments); }; });
}

}  // namespace gemmserve::cli
