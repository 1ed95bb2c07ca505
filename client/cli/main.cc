// gemmctl, the command-line client.
#include <cstdio>
#include <string>

#include "absl/log/initialize.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "proto/version.h"

namespace {

void AddSecurityOptions(CLI::App& app, gemmserve::SecurityOptions& security) {
  auto add_file = [&](const char* name, const char* variable, std::filesystem::path& path, const char* help) {
    app.add_option(name, path, help)->envname(variable)->type_name("FILE");
  };
  add_file("--token-file", "GEMMSERVE_TOKEN_FILE", security.token_file, "A file that holds the bearer token.");
  app.add_flag("--tls", security.tls, "Use TLS, as each of the next options also does.")->envname("GEMMSERVE_TLS");
  add_file("--tls-ca", "GEMMSERVE_TLS_CA", security.tls_ca, "PEM certificates to trust, instead of the system's.");
  add_file("--tls-cert", "GEMMSERVE_TLS_CERT", security.tls_cert, "The client's PEM certificate, for mutual TLS.");
  add_file("--tls-key", "GEMMSERVE_TLS_KEY", security.tls_key, "That certificate's PEM key.");
  app.add_option("--tls-server-name", security.tls_server_name,
                 "The name that the server's certificate must have, instead of the address's host.")
      ->envname("GEMMSERVE_TLS_SERVER_NAME");
}

}  // namespace

int main(int argc, char** argv) {
  namespace cli = gemmserve::cli;
  CLI::App app("The command-line client of gemmserve.", "gemmctl");
  std::string address = "127.0.0.1:50051";
  app.add_option("--server", address, "HOST:PORT, unix:PATH, or ipv4:IP:PORT,IP:PORT for replicas.")
      ->type_name("ADDRESS")
      ->envname("GEMMSERVE_SERVER")
      ->capture_default_str();
  gemmserve::SecurityOptions security;
  AddSecurityOptions(app, security);
  app.require_subcommand(1)->fallthrough();
  cli::Action action;
  cli::AddProductCommands(app, action);
  cli::AddStoreCommands(app, action);
  cli::AddModelCommand(app, action);
  cli::AddServerCommands(app, action);
  cli::AddBenchCommand(app, action);
  app.set_version_flag("--version", std::string(gemmserve::kVersion));
  app.failure_message([](const CLI::App* parsed, const CLI::Error& error) {
    if (!parsed->get_subcommands().empty()) return CLI::FailureMessage::simple(parsed, error);
    auto name = [](std::string* out, const CLI::App* command) { *out += command->get_name(); };
    return absl::StrCat(CLI::FailureMessage::simple(parsed, error), "The commands are ",
                        absl::StrJoin(parsed->get_subcommands({}), ", ", name), ".\n");
  });
  CLI11_PARSE(app, argc, argv);

  absl::InitializeLog();
  const auto client = gemmserve::Client::Connect(address, {.security = security});
  const absl::Status status = client.ok() ? action({address, security, **client}) : client.status();
  if (!status.ok()) absl::FPrintF(stderr, "gemmctl: %s\n", status.message());
  return status.ok() ? 0 : 1;
}
