// Child processes, for tests and benchmarks. They abort if the system fails them.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/file.h"

namespace gemmserve::testing {

// Its standard output and error are collected together. The destructor kills it, and so does its parent's death.
class Process {
 public:
  // `environment` has entries NAME=VALUE to add.
  explicit Process(const std::vector<std::string>& command, const std::vector<std::string>& environment = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // Waits until it has printed a line with `marker`, and returns the rest of that line. Nothing if it ends first.
  std::optional<std::string> AwaitLine(std::string_view marker);
  void Signal(int signal) const;
  // Waits for its end. The exit code, or 128 plus the signal that ended it.
  int Wait();
  std::string output() const;

  double CpuSeconds() const;
  int64_t PeakMemoryBytes() const;

 private:
  bool Reap(int flags);

  File output_;
  pid_t pid_ = 0;
  std::optional<int> exit_code_;
};

// A new, empty directory, which the destructor removes.
class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  const std::filesystem::path& path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

std::string ReadWholeFile(const std::filesystem::path& path);
void WriteWholeFile(const std::filesystem::path& path, std::string_view bytes);

}  // namespace gemmserve::testing
