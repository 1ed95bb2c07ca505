// A server as the whole of a process: signals, and a stop that cannot hang.
#pragma once

#include "absl/functional/function_ref.h"
#include "server/server.h"

namespace gemmserve {

// Serves until SIGTERM or SIGINT, or until the device is lost, which is an error. If the server then fails to stop in
// time, as with a device that hangs, this ends the process with 1.
absl::Status ServeUntilStopped(ServerOptions options, Engine& engine, absl::FunctionRef<void(const Server&)> started);

}  // namespace gemmserve
