// multiply and run.
#include <filesystem>
#include <memory>
#include <system_error>

#include "absl/status/status_macros.h"
#include "client/cli/commands.h"
#include "client/cli/progress.h"

namespace gemmserve::cli {
namespace {

struct Arguments {
  std::string a;
  std::string b;  // Or the model.
  std::optional<std::string> c;
  std::optional<std::string> bias;
  std::optional<double> beta;
  int64_t top_k = 0;
  std::string output;
  std::optional<std::string> indices;
  MultiplyOptions multiply;
  RunOptions run;
};

// The files of a result. Neither is touched until both are complete.
class Outputs {
 public:
  explicit Outputs(const Arguments& arguments) : arguments_(arguments) {}

  absl::Status Attach(auto& options) {
    options.allocate = IntoFile(arguments_.output, values_);
    options.progress = ProgressBar("multiplying");
    if (!arguments_.indices) return absl::OkStatus();
    if (Resolved(*arguments_.indices) == Resolved(arguments_.output)) {
      return absl::InvalidArgumentError("--output and --indices name the same file");
    }
    options.allocate_indices = [this, path = *arguments_.indices](const Shape& shape) -> absl::StatusOr<IndexArray> {
      ABSL_ASSIGN_OR_RETURN(ArrayWriter writer, ArrayWriter::CreateForIndices(path, shape));
      return indices_.emplace(std::move(writer)).indices();
    };
    return absl::OkStatus();
  }

  absl::Status Commit(const absl::StatusOr<Result>& result) {
    ABSL_RETURN_IF_ERROR(result.status());
    if (arguments_.indices) {
      if (!result->indices) return absl::InvalidArgumentError("--indices needs --top-k, since the model has none");
      ABSL_RETURN_IF_ERROR(indices_.value().Commit());
    }
    return values_.value().Commit();
  }

 private:
  static std::filesystem::path Resolved(const std::filesystem::path& path) {
    std::error_code error;
    const std::filesystem::path resolved = weakly_canonical(absolute(path, error), error);
    return error ? path : resolved;
  }

  const Arguments& arguments_;
  std::optional<ArrayWriter> values_;
  std::optional<ArrayWriter> indices_;
};

// Stored weights stay where they are.
absl::StatusOr<Operand> Refer(Client& client, const std::string& operand) {
  if (operand.starts_with('@')) return StoredName(operand);
  return Fetch(client, operand);
}

absl::Status Multiply(Client& client, const Arguments& arguments) {
  Outputs outputs(arguments);
  MultiplyOptions options = arguments.multiply;
  ABSL_RETURN_IF_ERROR(outputs.Attach(options));
  ABSL_ASSIGN_OR_RETURN(const Array a, Fetch(client, arguments.a));
  ABSL_ASSIGN_OR_RETURN(const Operand b, Refer(client, arguments.b));
  if (arguments.c) {
    ABSL_ASSIGN_OR_RETURN(options.c, Fetch(client, *arguments.c));
    options.beta = arguments.beta.value_or(1);
  }
  if (arguments.bias) {
    ABSL_ASSIGN_OR_RETURN(options.bias, Refer(client, *arguments.bias));
  }
  if (arguments.top_k != 0) return outputs.Commit(client.TopK(a, b, arguments.top_k, options));
  ABSL_ASSIGN_OR_RETURN(Array d, client.Multiply(a, b, options));
  return outputs.Commit(Result{std::move(d)});
}

absl::Status Run(Client& client, const Arguments& arguments) {
  Outputs outputs(arguments);
  RunOptions options = arguments.run;
  options.top_k = arguments.top_k;
  ABSL_RETURN_IF_ERROR(outputs.Attach(options));
  ABSL_ASSIGN_OR_RETURN(const Array a, Fetch(client, arguments.a));
  return outputs.Commit(client.Run(StoredName(arguments.b), a, options));
}

// What both commands take.
void AddCommonOptions(CLI::App& command, Arguments& arguments, auto& options) {
  command.footer(kOperandHelp);
  command.add_option("-o,--output", arguments.output, "The result, as .npy or .safetensors.")->required();
  command.add_flag("--transpose-a", options.transpose_a, "Use the transpose of A.");
  AddTopKOption(command, arguments.top_k, "Keep only this many of the largest values of each row, largest first.");
  command.add_option("--indices", arguments.indices, "A file for the int64 columns that those came from.");
  AddChoice(command, "--out-dtype", options.output_type, ChoicesOf(kDTypes),
            "The result's type. The default holds the operands'.");
  AddChoice(command, "--precision", options.precision,
            std::map<std::string, v1::Precision>{{"exact", v1::PRECISION_EXACT}, {"fast", v1::PRECISION_FAST}},
            "fast rounds f32 operands to 16 bits.");
  AddChoice(command, "--priority", options.priority,
            std::map<std::string, v1::Priority>{
                {"low", v1::PRIORITY_LOW}, {"normal", v1::PRIORITY_NORMAL}, {"high", v1::PRIORITY_HIGH}},
            "The share of a busy server.");
}

}  // namespace

void AddProductCommands(CLI::App& app, Action& action) {
  const auto arguments = std::make_shared<Arguments>();
  auto add = [&](const char* name, const char* help, absl::Status (*run)(Client&, const Arguments&)) -> CLI::App& {
    return *app.add_subcommand(name, help)->callback([&action, arguments, run] {
      action = [arguments, run](const Session& session) { return run(session.client, *arguments); };
    });
  };
  MultiplyOptions& options = arguments->multiply;
  CLI::App& multiply = add(
      "multiply", "Compute activation(alpha * A @ B + beta * C + bias), with the shapes of numpy.matmul.", Multiply);
  multiply.add_option("A", arguments->a, "The left operand.")->required();
  multiply.add_option("B", arguments->b, "The right operand.")->required();
  multiply.add_flag("--transpose-b", options.transpose_b, "Use the transpose of B, as for a PyTorch Linear's weight.");
  multiply.add_option("--alpha", options.alpha, "The factor of the product.")->capture_default_str();
  CLI::Option* c = multiply.add_option("--c", arguments->c, "An operand to add.");
  multiply.add_option("--beta", arguments->beta, "The factor of C. The default is 1.")->needs(c);
  multiply.add_option("--bias", arguments->bias, "An operand with one value for each column, to add to every row.");
  AddChoice(multiply, "--activation", options.activation, ChoicesOf(kActivations), "Applied to each element.");
  multiply.add_flag("--normalize", options.normalize, "Then divide each row by its Euclidean length.");
  AddCommonOptions(multiply, *arguments, options);
  multiply.get_option("--indices")->needs("--top-k");

  CLI::App& run = add("run", "Take A through the layers of a stored model.", Run);
  run.add_option("MODEL", arguments->b, "The model's name. A file of one matrix W is the model A @ W.")->required();
  run.add_option("A", arguments->a, "An operand whose rows are the inputs.")->required();
  AddCommonOptions(run, *arguments, arguments->run);
}

}  // namespace gemmserve::cli
