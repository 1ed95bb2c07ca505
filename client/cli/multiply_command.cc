#include <memory>

#include "absl/status/status_macros.h"
#include "client/cli/commands.h"
#include "client/cli/progress.h"

namespace gemmserve::cli {
namespace {

struct Arguments {
  std::string a;
  std::string b;
  std::string c;
  std::string output;
  std::optional<double> beta;
  MultiplyOptions options;
};

absl::StatusOr<Array> Fetch(Client& client, const std::string& operand) {
  return operand.starts_with('@') ? client.Get(operand.substr(1)) : LoadArray(ArrayPath::Parse(operand));
}

absl::Status Multiply(Client& client, const Arguments& arguments) {
  MultiplyOptions options = arguments.options;
  ABSL_ASSIGN_OR_RETURN(const Array a, Fetch(client, arguments.a));
  Operand b = arguments.b.substr(arguments.b.starts_with('@') ? 1 : 0);
  if (!arguments.b.starts_with('@')) {
    ABSL_ASSIGN_OR_RETURN(b, Fetch(client, arguments.b));
  }
  if (!arguments.c.empty()) {
    ABSL_ASSIGN_OR_RETURN(options.c, Fetch(client, arguments.c));
    options.beta = arguments.beta.value_or(1);
  }
  std::optional<ArrayWriter> writer;
  options.allocate = IntoFile(arguments.output, writer);
  options.progress = ProgressBar("multiplying");
  ABSL_RETURN_IF_ERROR(client.Multiply(a, b, options).status());
  return writer.value().Commit();
}

}  // namespace

void AddMultiplyCommand(CLI::App& app, Action& action) {
  const auto arguments = std::make_shared<Arguments>();
  MultiplyOptions& options = arguments->options;
  CLI::App& command =
      *app.add_subcommand("multiply", "Compute alpha * A @ B + beta * C, with the shapes of numpy.matmul.");
  command.footer("An operand is x.npy, x.safetensors[:TENSOR], or @NAME[/TENSOR] for stored weights.");
  command.add_option("A", arguments->a, "The left operand.")->required();
  command.add_option("B", arguments->b, "The right operand.")->required();
  command.add_option("-o,--output", arguments->output, "The result, as .npy or .safetensors.")->required();
  command.add_flag("--transpose-a", options.transpose_a, "Use the transpose of A.");
  command.add_flag("--transpose-b", options.transpose_b, "Use the transpose of B, as for a PyTorch Linear's weight.");
  command.add_option("--alpha", options.alpha, "The factor of the product.")->capture_default_str();
  CLI::Option* c = command.add_option("--c", arguments->c, "An operand to add.");
  command.add_option("--beta", arguments->beta, "The factor of C. The default is 1.")->needs(c);
  AddChoice(command, "--out-dtype", options.output_type, TypeChoices(),
            "The result's type. The default holds the operands'.");
  AddChoice(command, "--precision", options.precision,
            std::map<std::string, v1::Precision>{{"exact", v1::PRECISION_EXACT}, {"fast", v1::PRECISION_FAST}},
            "fast rounds f32 operands to 16 bits.");
  AddChoice(command, "--priority", options.priority,
            std::map<std::string, v1::Priority>{
                {"low", v1::PRIORITY_LOW}, {"normal", v1::PRIORITY_NORMAL}, {"high", v1::PRIORITY_HIGH}},
            "The share of a busy server.");
  command.callback([&action, arguments] {
    action = [arguments](const Session& session) { return Multiply(session.client, *arguments); };
  });
}

}  // namespace gemmserve::cli
