#include "tests/e2e/programs.h"

#include "absl/strings/str_replace.h"
#include "tensor/array_file.h"
#include "tensor/npy.h"

namespace gemmserve::testing {

Programs::Outcome Programs::Run(const std::vector<std::string>& command, const std::vector<std::string>& environment) {
  Process process(command, environment);
  return {process.Wait(), process.output()};
}

void Programs::StartServer(const std::string& device, std::vector<std::string> environment) {
  // The first of two settings counts.
  environment.insert(environment.end(), {"GEMMSERVE_METRICS_LISTEN=127.0.0.1:0", "GEMMSERVE_STAGING_MIB=128",
                                         "XDG_DATA_HOME=" + directory_ / "data"});
  server_.emplace(std::vector<std::string>{"server/gemmserve", "--listen", "127.0.0.1:0", "--device", device},
                  environment);
  address_ = server_->AwaitLine("serving on ").value_or("");
  ASSERT_NE(address_, "") << server_->output();
  metrics_address_ = server_->AwaitLine("metrics on http://").value_or("");
}

Programs::Outcome Programs::Ctl(std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(), "client/cli/gemmctl");
  return Run(arguments, {"GEMMSERVE_SERVER=" + address_});
}

std::string Programs::CommandsIn(const std::string& page, std::string_view start) const {
  const std::string text = ReadWholeFile(page);
  const std::string rest = text.substr(text.find(start));
  return absl::StrReplaceAll(rest.substr(0, rest.find("```")), {{"127.0.0.1:50051", address_}});
}

std::string Programs::Save(const std::string& name, const Array& array) const {
  WriteWholeFile(directory_ / name,
                 absl::StrCat(EncodeNpyHeader(array.type, array.shape, array.order).value(), BytesOf(array)));
  return directory_ / name;
}

}  // namespace gemmserve::testing
