// put-model.
#include <memory>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "client/cli/progress.h"

namespace gemmserve::cli {
namespace {

struct Arguments {
  std::string name;
  std::optional<std::string> checkpoint;
  Model model;  // Its layers have the user's words for their tensors.
};

absl::Status PutModel(Client& client, Arguments arguments) {
  std::map<std::string, Array> tensors;
  std::map<std::string, std::string> names;  // By the user's words, so that what is used twice is stored once.
  auto take = [&](std::string& source, const std::string& position) -> absl::Status {
    const auto [named, is_new] = names.emplace(source, arguments.checkpoint ? source : position);
    if (is_new) {
      ABSL_ASSIGN_OR_RETURN(tensors[named->second],
                            arguments.checkpoint ? LoadArray({*arguments.checkpoint, source}) : Fetch(client, source));
    }
    source = named->second;
    return absl::OkStatus();
  };
  for (int number = 0; ModelLayer& layer : arguments.model.layers) {
    const std::string prefix = absl::StrCat("layers.", number++);
    ABSL_RETURN_IF_ERROR(take(layer.weight, prefix + ".weight"));
    ABSL_RETURN_IF_ERROR(layer.bias ? take(*layer.bias, prefix + ".bias") : absl::OkStatus());
  }
  ABSL_ASSIGN_OR_RETURN(const v1::FileInfo file, client.PutModel(StoredName(arguments.name), arguments.model, tensors,
                                                                 ProgressBar("uploading")));
  PrintFile(file);
  return absl::OkStatus();
}

}  // namespace

void AddModelCommand(CLI::App& app, Action& action) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App& command =
      *app.add_subcommand("put-model", "Store layers as a model for `run`, replacing any file of that name.");
  command.footer(absl::StrCat(kOperandHelp, " With --from, it is the name of a tensor in that file."));
  command.add_option("NAME", arguments->name, "The name to store it under.")->required();
  command.add_option("--from", arguments->checkpoint, "A safetensors checkpoint that has the tensors.");
  AddTopKOption(command, arguments->model.top_k, "Return only this many of the largest values of each row.");

  std::vector<ModelLayer>& layers = arguments->model.layers;
  // Each is applied as soon as it is read, to the last layer so far.
  const auto given = std::make_shared<std::set<std::string>>();
  auto current = [&layers, given](const std::string& option) -> ModelLayer& {
    if (layers.empty()) throw CLI::ValidationError(option, "it must follow the --layer that it is for");
    if (!given->insert(option).second) throw CLI::ValidationError(option, "it is given twice for one --layer");
    return layers.back();
  };
  const auto activations = ChoicesOf(kActivations);
  for (CLI::Option* option : {
           command
               .add_option_function<std::string>(
                   "--layer",
                   [&layers, given](const std::string& weight) {
                     layers.push_back({.weight = weight});
                     given->clear();
                   },
                   "Starts a layer, X @ W, with the operand W.")
               ->required(),
           command.add_flag_callback(
               "--transpose", [current] { current("--transpose").transpose = true; },
               "Use the transpose of W, as for a PyTorch Linear's weight."),
           command.add_option_function<double>(
               "--alpha", [current](double alpha) { current("--alpha").alpha = alpha; }, "The factor of the product."),
           command.add_option_function<std::string>(
               "--bias", [current](const std::string& bias) { current("--bias").bias = bias; },
               "An operand with one value for each column."),
           command
               .add_option_function<std::string>(
                   "--activation",
                   [current, activations](const std::string& name) {
                     current("--activation").activation = activations.at(name);
                   },
                   "Applied to each element.")
               ->check(CLI::IsMember(activations)),
           command.add_flag_callback(
               "--normalize", [current] { current("--normalize").normalize = true; },
               "Then divide each row by its Euclidean length."),
       }) {
    option->trigger_on_parse()->group("FOR EACH LAYER, IN ORDER");
  }
  command.callback([&action, arguments] {
    action = [arguments](const Session& session) { return PutModel(session.client, *arguments); };
  });
}

}  // namespace gemmserve::cli
