// The gemmserve program: flags, and the choice of device.
#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "absl/log/initialize.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "server/engine/cpu_engine.h"
#include "server/engine/cuda_engine.h"
#include "server/program.h"
#include "server/rpc/backend.h"
#include "server/rpc/call_context.h"
#include "tensor/text.h"

namespace gemmserve {
namespace {

struct Flags {
  ServerOptions server;
  std::string device = "auto";
  int64_t staging_mib = 1024;
};

template <typename... Args>
void Say(const absl::FormatSpec<Args...>& format, const Args&... args) {
  absl::FPrintF(stderr, "gemmserve: %s\n", absl::StrFormat(format, args...));
}

std::filesystem::path DefaultStore() {
  const char* data = std::getenv("XDG_DATA_HOME");
  if (data != nullptr && data[0] == '/') return std::filesystem::path(data) / "gemmserve";
  const char* home = std::getenv("HOME");
  return home != nullptr ? std::filesystem::path(home) / ".local/share/gemmserve" : "";
}

// gemmctl, as the user would call it who called this program as `program`.
std::string ClientCommand(std::string_view program) {
  if (absl::ConsumeSuffix(&program, "run serve")) return absl::StrCat(program, "run ctl");
  return absl::ConsumeSuffix(&program, "gemmserve") ? absl::StrCat(program, "gemmctl") : "gemmctl";
}

std::string ClientFlags(const AccessOptions& access) {
  return absl::StrCat(access.token_file.empty() && access.admin_token_file.empty() ? "" : " --token-file FILE",
                      access.tls_cert.empty() ? "" : " --tls-ca FILE",
                      access.tls_client_ca.empty() ? "" : " --tls-cert FILE --tls-key FILE");
}

absl::StatusOr<std::unique_ptr<Engine>> MakeEngine(const Flags& flags) {
  const int64_t staging_bytes = flags.staging_mib << 20;
  std::string_view device = flags.device;
  if (device == "auto" && !HasNvidiaGpu()) {
    Say("there is no NVIDIA GPU here, so the CPU does the work");
    device = "cpu";
  }
  if (device == "cpu") return MakeCpuEngine(staging_bytes);
  int ordinal = 0;
  if (device == "auto" || device == "cuda" ||
      (absl::ConsumePrefix(&device, "cuda:") && absl::SimpleAtoi(device, &ordinal))) {
    return MakeCudaEngine({.ordinal = ordinal, .staging_bytes = staging_bytes});
  }
  return absl::InvalidArgumentError(
      absl::StrCat("--device is ", Quote(flags.device), ", not auto, cpu, cuda or cuda:N"));
}

absl::Status Serve(const Flags& flags, std::string_view program) {
  if (flags.server.store.empty()) return absl::InvalidArgumentError("--store is needed, since HOME is not set");
  ABSL_RETURN_IF_ERROR(flags.server.Check());
  // Nothing is lost by stopping while the device is set up. Process 1 of a container would ignore the signals.
  for (const int stop_signal : {SIGTERM, SIGINT}) std::signal(stop_signal, [](int) { std::_Exit(0); });
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine, MakeEngine(flags));
  return ServeUntilStopped(flags.server, *engine, [&](const Server& server) {
    Say("device %s (%s), store %s", engine->info().device, engine->info().device_name,
        Quote(flags.server.store.native()));
    Say("metrics on http://%s/metrics", server.metrics_address());
    if (!server.health_address().empty()) Say("health on %s", server.health_address());
    const AccessOptions& access = flags.server.access;
    if (!access.token_file.empty() && access.tls_cert.empty() && !IsLocalAddress(server.address())) {
      Say("without --tls-cert, tokens and data cross the network in the clear");
    }
    Say("serving on %s", server.address());
    Say("try: %s --server %s%s bench", ClientCommand(program), server.address(), ClientFlags(access));
  });
}

void DefineFlags(CLI::App& app, Flags& flags) {
  ServerOptions& server = flags.server;
  const CLI::Validator positive = CLI::Range(1, 1 << 30).description("");
  app.add_option("--listen", server.listen, "For gRPC. It may also be unix:PATH.")->type_name("HOST:PORT");
  app.add_option("--metrics-listen", server.metrics_listen, "For Prometheus.")->type_name("HOST:PORT");
  app.add_option("--health-listen", server.health_listen, "Answers only gRPC health, without TLS.")
      ->type_name("HOST:PORT");
  app.add_option("--device", flags.device, "auto takes the CPU only if there is no GPU.")
      ->type_name("auto|cuda|cuda:N|cpu");
  app.add_option("--store", server.store, "The directory of safetensors files.")->type_name("DIR");
  app.add_option_function<int64_t>(
         "--store-mib", [&server](int64_t mib) { server.store_limit_bytes = mib << 20; },
         "The most that uploads may grow the store to. The default is what its disk has room for.")
      ->check(positive);
  app.add_option("--staging-mib", flags.staging_mib,
                 "Host memory for the requests in progress, at least 64. A message may have a quarter.")
      ->transform(CLI::Range(64, 1 << 20).description(""));
  app.add_option_function<int64_t>(
         "--weights-mib", [&server](int64_t mib) { server.weight_budget_bytes = mib << 20; },
         "Device memory for stored weights. The default is 80% of a GPU's free memory, or half of the host's.")
      ->check(positive);
  app.add_option_function<int>(
         "--connection-age-seconds", [&server](int seconds) { server.connection_age = absl::Seconds(seconds); },
         "After this a client must connect again, and so finds new replicas. Its open calls go on.")
      ->default_str(absl::StrCat(absl::ToInt64Seconds(server.connection_age)))
      ->check(positive);
  app.add_flag("--shared-memory", server.shared_memory, "Let clients on this host pass matrices in shared memory.");

  auto add_file = [&app](const char* name, std::filesystem::path& path, const char* help) {
    // An empty name, such as that of an unset shell variable, must not turn a guard off.
    app.add_option(name, path, help)->type_name("FILE")->check([](const std::string& text) {
      return text.empty() ? "the file's name is empty" : "";
    });
  };
  add_file("--token-file", server.access.token_file, "The tokens that clients must send one of, one on each line.");
  add_file("--admin-token-file", server.access.admin_token_file, "The tokens that alone may change the store.");
  add_file("--tls-cert", server.access.tls_cert, "The server's certificate chain, in PEM. Turns TLS on.");
  add_file("--tls-key", server.access.tls_key, "Its private key, in PEM.");
  add_file("--tls-client-ca", server.access.tls_client_ca, "Clients need a certificate from one of these CAs.");
  app.add_flag("--allow-unauthenticated", server.allow_unauthenticated,
               "Let other hosts in with neither a token nor a certificate.");

  for (CLI::Option* option : app.get_options([&app](CLI::Option* one) { return one != app.get_help_ptr(); })) {
    option->envname("GEMMSERVE_" + absl::AsciiStrToUpper(absl::StrReplaceAll(option->get_single_name(), {{"-", "_"}})));
  }
}

int Main(int argc, char** argv) {
  Flags flags{.server = {.store = DefaultStore(), .warn = [](std::string_view text) { Say("%s", text); }}};
  CLI::App app("Serves matrix multiplication over gRPC.", "gemmserve");
  app.option_defaults()->always_capture_default();
  DefineFlags(app, flags);
  app.set_version_flag("--version", std::string(kVersion));
  CLI11_PARSE(app, argc, argv);

  absl::InitializeLog();
  const absl::Status status = Serve(flags, argv[0]);
  if (!status.ok()) Say("%s", status.message());
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace gemmserve

int main(int argc, char** argv) { return gemmserve::Main(argc, argv); }
