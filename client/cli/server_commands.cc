#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"

namespace gemmserve::cli {
namespace {

absl::Status Info(const Session& session) {
  ABSL_ASSIGN_OR_RETURN(const v1::GetServerInfoResponse info, session.client.Info());
  absl::PrintF("version          %s\ndevice           %s (%s)\nkernels          %s\n", info.version(), info.device(),
               info.device_name(), info.kernels());
  if (info.device_memory_bytes() > 0) absl::PrintF("device memory    %d MiB\n", info.device_memory_bytes() >> 20);
  absl::PrintF("staging memory   %d MiB\nlargest message  %d MiB\nshared memory    %s\n", info.staging_bytes() >> 20,
               info.max_message_bytes() >> 20, info.shared_memory() ? "on" : "off");
  absl::PrintF("most layers      %d\nlargest top-k    %d\n", info.max_layers(), info.max_top_k());
  return absl::OkStatus();
}

absl::Status Health(const Session& session) {
  ABSL_RETURN_IF_ERROR(session.client.CheckHealth());
  absl::PrintF("serving\n");
  return absl::OkStatus();
}

}  // namespace

void AddServerCommands(CLI::App& app, Action& action) {
  app.add_subcommand("info", "Describe the server, its device and its limits.")->callback([&action] { action = Info; });
  app.add_subcommand("health", "Exit with 0 if the server is serving.")->callback([&action] { action = Health; });
}

}  // namespace gemmserve::cli
