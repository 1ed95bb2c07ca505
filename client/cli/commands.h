// gemmctl's commands. Each function adds some to the parser, and leaves in `action` what the one that was chosen does.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "client/cpp/client.h"
#include "tensor/array_file.h"

namespace gemmserve::cli {

struct Session {
  std::string address;
  Client& client;
};
using Action = std::function<absl::Status(const Session&)>;

void AddMultiplyCommand(CLI::App& app, Action& action);
void AddStoreCommands(CLI::App& app, Action& action);
void AddServerCommands(CLI::App& app, Action& action);
void AddBenchCommand(CLI::App& app, Action& action);

// An option that takes one of the names in `choices`.
template <typename T, typename Value>
CLI::Option* AddChoice(CLI::App& command, const std::string& name, T& target,
                       const std::map<std::string, Value>& choices, const std::string& help) {
  return command
      .add_option_function<std::string>(
          name, [&target, choices](const std::string& choice) { target = choices.at(choice); }, help)
      ->check(CLI::IsMember(choices));
}

inline std::map<std::string, DType> TypeChoices() {
  std::map<std::string, DType> choices;
  for (const DType type : kDTypes) choices.emplace(Name(type), type);
  return choices;
}

// An allocator that puts the result in `writer`, a new file at `path`.
inline Allocator IntoFile(const std::string& path, std::optional<ArrayWriter>& writer) {
  return [&writer, path](DType type, const Shape& shape) -> absl::StatusOr<Array> {
    absl::StatusOr<ArrayWriter> created = ArrayWriter::Create(path, type, shape);
    if (!created.ok()) return created.status();
    return writer.emplace(*std::move(created)).array();
  };
}

}  // namespace gemmserve::cli
