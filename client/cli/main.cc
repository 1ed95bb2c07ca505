// gemmctl, the command-line client.
#include <cstdio>
#include <string>

#include "absl/log/initialize.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"

int main(int argc, char** argv) {
  namespace cli = gemmserve::cli;
  CLI::App app("The command-line client of gemmserve.", "gemmctl");
  std::string address = "127.0.0.1:50051";
  app.add_option("--server", address, "HOST:PORT or unix:PATH.")->envname("GEMMSERVE_SERVER")->capture_default_str();
  app.require_subcommand(1)->fallthrough();
  cli::Action action;
  cli::AddMultiplyCommand(app, action);
  cli::AddStoreCommands(app, action);
  cli::AddServerCommands(app, action);
  cli::AddBenchCommand(app, action);
  CLI11_PARSE(app, argc, argv);

  absl::InitializeLog();
  const auto client = gemmserve::Client::Connect(address);
  const absl::Status status = client.ok() ? action({address, **client}) : client.status();
  if (!status.ok()) absl::FPrintF(stderr, "gemmctl: %s\n", status.message());
  return status.ok() ? 0 : 1;
}
