#include <memory>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/progress.h"
#include "tensor/format.h"
#include "tensor/text.h"

namespace gemmserve::cli {
namespace {

struct Arguments {
  std::string name;
  std::string file;
};

// Any file of one matrix W is the model X * W, which is not worth a line.
bool IsBareMatrix(const v1::FileInfo& file) {
  const v1::Model& model = file.model();
  if (file.tensors_size() != 1 || model.layers_size() != 1 || model.top_k() != 0) return false;
  const v1::Layer& layer = model.layers(0);
  return !layer.transpose_b() && (!layer.has_alpha() || layer.alpha() == 1) && !layer.has_bias() &&
         layer.activation() == v1::ACTIVATION_UNSPECIFIED && !layer.normalize();
}

std::string Summary(const v1::Model& model) {
  return absl::StrFormat("%d layer%s, %d -> %d columns%s", model.layers_size(), model.layers_size() == 1 ? "" : "s",
                         model.input_cols(), model.output_cols(),
                         model.top_k() != 0 ? absl::StrCat(", top ", model.top_k()) : "");
}

absl::StatusOr<v1::FileInfo> Upload(Client& client, const Arguments& arguments) {
  const Progress progress = ProgressBar("uploading");
  const ArrayPath path = ArrayPath::Parse(arguments.file);
  const absl::StatusOr<File> file = File::Open(path.file);
  if (!path.tensor && file.ok() && DetectFormat(*file).value_or(FileFormat::kNpy) == FileFormat::kSafetensors) {
    return client.PutSafetensors(arguments.name, path.file, progress);
  }
  ABSL_ASSIGN_OR_RETURN(const Array array, LoadArray(path));
  if (!path.tensor) return client.Put(arguments.name, array, progress);
  return client.Put(arguments.name, std::map<std::string, Array>{{*path.tensor, array}}, progress);
}

absl::Status Put(Client& client, const Arguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(const v1::FileInfo file, Upload(client, arguments));
  PrintFile(file);
  return absl::OkStatus();
}

absl::Status Get(Client& client, const Arguments& arguments) {
  if (!arguments.file.ends_with(".npy")) return client.GetSafetensors(arguments.name, arguments.file);
  std::optional<ArrayWriter> writer;
  ABSL_RETURN_IF_ERROR(client.Get(arguments.name, IntoFile(arguments.file, writer)).status());
  return writer.value().Commit();
}

absl::Status List(Client& client, const Arguments& /*arguments*/) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<v1::FileInfo> files, client.List());
  for (const v1::FileInfo& file : files) PrintFile(file);
  return absl::OkStatus();
}

absl::Status Remove(Client& client, const Arguments& arguments) { return client.Delete(arguments.name); }

}  // namespace

void PrintFile(const v1::FileInfo& file) {
  const std::string name = absl::Utf8SafeCHexEscape(file.name());
  if (!file.error().empty()) {
    absl::PrintF("%s\tunusable: %s\n", name, file.error());
  } else if (file.tensors().empty()) {
    absl::PrintF("%s\tno tensors\n", name);
  } else if (file.has_model() && !IsBareMatrix(file)) {
    absl::PrintF("%s\tmodel\t%s\tversion %d\n", name, Summary(file.model()), file.version());
  }
  for (const v1::TensorInfo& tensor : file.tensors()) {
    absl::PrintF("%s/%s\t%s\t%s\tversion %d\n", name, absl::Utf8SafeCHexEscape(tensor.name()),
                 absl::Utf8SafeCHexEscape(tensor.type()), FormatShape(tensor.shape()), file.version());
  }
}

void AddStoreCommands(CLI::App& app, Action& action) {
  const auto arguments = std::make_shared<Arguments>();
  auto add = [&](const char* name, const char* help, absl::Status (*run)(Client&, const Arguments&)) {
    return app.add_subcommand(name, help)->callback([&action, arguments, run] {
      arguments->name = StoredName(arguments->name);
      action = [arguments, run](const Session& session) { return run(session.client, *arguments); };
    });
  };
  CLI::App* put = add("put", "Store weights, replacing any of that name.", Put);
  put->add_option("NAME", arguments->name, "The name to store them under.")->required();
  put->add_option("FILE", arguments->file, "x.npy, x.safetensors, or x.safetensors:TENSOR for that tensor alone.")
      ->required();
  CLI::App* get = add("get", "Download stored weights.", Get);
  get->add_option("NAME", arguments->name, "NAME, or NAME/TENSOR for that tensor alone.")->required();
  get->add_option("-o,--output", arguments->file, "A safetensors file, or an .npy file for one tensor.")->required();
  add("ls", "List the stored tensors and models.", List);
  add("rm", "Delete a stored file.", Remove)->add_option("NAME", arguments->name, "The file's name.")->required();
}

}  // namespace gemmserve::cli
