#include "tests/support/process.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <sstream>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace gemmserve::testing {

Process::Process(const std::vector<std::string>& command, const std::vector<std::string>& environment)
    : output_(File::Adopt(memfd_create("output", MFD_CLOEXEC), "make a file").value()) {
  auto pointers = [](const std::vector<std::string>& strings) {
    std::vector<char*> result;
    result.reserve(strings.size());
    for (const std::string& string : strings) result.push_back(const_cast<char*>(string.c_str()));
    return result;
  };
  std::vector<char*> arguments = pointers(command);
  std::vector<char*> variables = pointers(environment);
  for (char** inherited = environ; *inherited != nullptr; ++inherited) variables.push_back(*inherited);
  arguments.push_back(nullptr);
  variables.push_back(nullptr);
  // fork would run the handlers of gRPC and OpenBLAS, which stop their threads.
  const int output = output_.descriptor();
  const pid_t child = vfork();  // NOLINT(clang-analyzer-security.insecureAPI.vfork,bugprone-unsafe-functions)
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    execvpe(arguments[0], arguments.data(), variables.data());
    _exit(127);
  }
  PCHECK(child > 0);
  pid_ = child;
}

Process::~Process() {
  Signal(SIGKILL);
  Wait();
}

bool Process::Reap(int flags) {
  int status = 0;
  if (!exit_code_ && TEMP_FAILURE_RETRY(waitpid(pid_, &status, flags)) == pid_) {
    exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return exit_code_.has_value();
}

std::optional<std::string> Process::AwaitLine(std::string_view marker) {
  while (true) {
    const bool ended = Reap(WNOHANG);
    const std::string text = output();
    const size_t start = text.find(marker);
    const size_t end = text.find('\n', start);
    if (end != std::string::npos) return text.substr(start + marker.size(), end - start - marker.size());
    if (ended) return {};
    absl::SleepFor(absl::Milliseconds(5));
  }
}

void Process::Signal(int signal) const {
  if (!exit_code_) kill(pid_, signal);
}

int Process::Wait() {
  CHECK(Reap(0));
  return exit_code_.value_or(-1);
}

std::string Process::output() const { return ReadWholeFile(absl::StrCat("/proc/self/fd/", output_.descriptor())); }

double Process::CpuSeconds() const {
  clockid_t clock = 0;
  timespec time{};
  CHECK(clock_getcpuclockid(pid_, &clock) == 0 && clock_gettime(clock, &time) == 0);
  return absl::ToDoubleSeconds(absl::DurationFromTimespec(time));
}

int64_t Process::PeakMemoryBytes() const {
  const std::string status = ReadWholeFile(absl::StrCat("/proc/", pid_, "/status"));
  int64_t kibibytes = 0;
  std::istringstream(status.substr(status.find("VmHWM:") + 6)) >> kibibytes;
  return kibibytes << 10;
}

TemporaryDirectory::TemporaryDirectory() {
  std::string name = std::filesystem::temp_directory_path() / "gemmserve-XXXXXX";
  PCHECK(mkdtemp(name.data()) != nullptr);
  path_ = name;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string ReadWholeFile(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  CHECK(file) << path;
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

void WriteWholeFile(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  CHECK(file << bytes) << path;
}

}  // namespace gemmserve::testing
