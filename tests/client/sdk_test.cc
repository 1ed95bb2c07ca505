// The C++ client from its archive, outside the repository, by the commands of the manual.
#include <cstdlib>

#include "tests/e2e/programs.h"

namespace gemmserve::testing {
namespace {

TEST_F(Programs, TheExampleBuildsAndRunsAsTheManualSays) {
  StartServer();
  const std::string commands = CommandsIn("docs/clients.md", "tar xzf gemmserve-cpp");
  std::filesystem::copy_file("client/sdk/gemmserve-cpp.tar.gz", directory_ / "gemmserve-cpp-linux-x86_64.tar.gz");
  // It has the packages that the manual names.
  const char* environment = std::getenv("GEMMSERVE_BUILD_ENV");
  ASSERT_NE(environment, nullptr);
  EXPECT_THAT(Run({"bash", "-euc", R"(cd "$0"; PATH=$1/bin:$PATH; )" + commands, directory_.path(), environment}),
              Exits(0, "row 2 scores 5\nrow 1 scores 3\n"));
}

}  // namespace
}  // namespace gemmserve::testing
