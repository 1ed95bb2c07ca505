#include "server/program.h"

#include <semaphore.h>
#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace gemmserve {
namespace {

// For the last answers to go out, and for the device to be released.
constexpr absl::Duration kExitTime = absl::Seconds(5);

}  // namespace

absl::Status ServeUntilStopped(ServerOptions options, Engine& engine, absl::FunctionRef<void(const Server&)> started) {
  // Each connection takes a descriptor.
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  // A handler, since libraries start threads before main, and a signal mask set here would not cover those.
  static sem_t stop_requests;
  sem_init(&stop_requests, 0, 0);
  for (const int stop_signal : {SIGTERM, SIGINT}) std::signal(stop_signal, [](int) { sem_post(&stop_requests); });
  // A closed log, or an upload past `ulimit -f`, should fail one write.
  for (const int ignored : {SIGPIPE, SIGXFSZ}) std::signal(ignored, SIG_IGN);

  std::atomic<bool> lost = false;
  options.device_lost = [&lost, warn = options.warn](const absl::Status& status) {
    warn(absl::StrCat("the device is lost: ", status.message()));
    lost = true;
    sem_post(&stop_requests);
  };
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Server> server, Server::Start(options, engine));
  started(*server);
  while (sem_wait(&stop_requests) != 0) {
  }

  options.warn("stopping");
  std::thread([time = lost ? kExitTime : Server::kDrainTime + kExitTime, warn = options.warn] {
    absl::SleepFor(time);
    warn("work that does not end is abandoned");
    std::_Exit(1);
  }).detach();
  server.reset();
  return lost ? absl::InternalError("stopped for want of a device") : absl::OkStatus();
}

}  // namespace gemmserve
