// Other people's tools: grpcurl against the server, and the fetching of micromamba.
#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <thread>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"
#include "tests/e2e/programs.h"

namespace gemmserve::testing {
namespace {

TEST_F(Programs, GrpcurlNeedsOnlyReflection) {
  StartServer();
  auto grpcurl = [&](const std::string& json, const std::string& method) {
    return Run({"external/conda/grpcurl", "-plaintext", "-d", json, address_, method});
  };
  EXPECT_THAT(Run({"external/conda/grpcurl", "-plaintext", address_, "list"}), Exits(0, "gemmserve.v1.GemmService"));
  EXPECT_THAT(grpcurl(R"({"service": "gemmserve.v1.GemmService"})", "grpc.health.v1.Health/Check"),
              Exits(0, "\"SERVING\""));
  EXPECT_THAT(Run({"bash", "-c", "external/conda/" + CommandsIn("docs/api.md", "grpcurl -plaintext")}),
              Exits(0, absl::Base64Escape(BytesOf(ArrayOf(DType::kF32, {1}, {11})))));
  EXPECT_THAT(grpcurl("{}", "gemmserve.v1.GemmService/Multiply"), Exits(64 + 3, "a is missing"));
  EXPECT_THAT(grpcurl("{}", "gemmserve.v1.GemmService/GetServerInfo"), Exits(0, "openblas"));
}

// Serves a stand-in for micromamba on loopback, to a shell whose PATH has no package manager.
class ToolchainTest : public Programs {
 protected:
  ToolchainTest() {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    PCHECK(bind(socket_.descriptor(), generic, size) == 0 && listen(socket_.descriptor(), 4) == 0 &&
           getsockname(socket_.descriptor(), generic, &size) == 0);
    url_ = absl::StrCat("http://127.0.0.1:", ntohs(address.sin_port), "/micromamba");
    thread_ = std::jthread([this] {
      while (true) {
        const absl::StatusOr<File> peer = File::Adopt(accept(socket_.descriptor(), nullptr, nullptr), "accept");
        if (!peer.ok()) return;
        std::string request(4096, '\0');
        const std::string answer = "HTTP/1.0 200 OK\r\n\r\n" + manager_;
        ++downloads_;
        PCHECK(read(peer->descriptor(), request.data(), request.size()) > 0 &&
               write(peer->descriptor(), answer.data(), answer.size()) > 0);
      }
    });
    std::filesystem::create_directory(directory_ / "bin");
    std::filesystem::create_symlink(std::filesystem::absolute("external/conda/curl"), directory_ / "bin/curl");
    Run({"bash", "-c", R"(ln -s $(type -P basename chmod cut flock mkdir mv rm sha256sum touch) "$0")",
         directory_ / "bin"});
    WriteWholeFile(directory_ / "manager", manager_);
    checksum_ = Run({"sha256sum", directory_ / "manager"}).output.substr(0, 64);
  }
  ~ToolchainTest() override { shutdown(socket_.descriptor(), SHUT_RDWR); }

  Outcome Install(const std::string& checksum) {
    return Run(
        {"bash", "-euc", "PATH=$0; source tools/toolchain.sh; environment tools/env/build.yml", directory_ / "bin"},
        {"XDG_CACHE_HOME=" + directory_ / "my cache", "GEMMSERVE_MICROMAMBA_URL=" + url_,
         "GEMMSERVE_MICROMAMBA_SHA256=" + checksum, "no_proxy=127.0.0.1"});
  }

  const std::string manager_ = "#!/bin/sh\necho \"called as $0 $1 $2\"\nmkdir -p \"$5\"\n";
  const File socket_ = File::Adopt(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "open a socket").value();
  std::string url_;
  std::string checksum_;
  std::atomic<int> downloads_ = 0;
  std::jthread thread_;
};

TEST_F(ToolchainTest, FetchesMicromambaOnceAndInstallsOnce) {
  EXPECT_THAT(Install(checksum_), Exits(0, "/my cache/gemmserve/bin/micromamba env create"));
  EXPECT_THAT(Install(checksum_).output, ::testing::StartsWith(directory_ / "my cache/gemmserve/build-"));
  EXPECT_EQ(downloads_, 1);
}

TEST_F(ToolchainTest, NeverRunsADownloadWithTheWrongChecksum) {
  EXPECT_THAT(Install(std::string(64, '0')), Exits(1, "does not have the checksum"));
  EXPECT_TRUE(std::filesystem::is_empty(directory_ / "my cache/gemmserve/bin"));
}

TEST_F(ToolchainTest, PrefersAManagerOnThePath) {
  std::filesystem::rename(directory_ / "manager", directory_ / "bin/conda");
  std::filesystem::permissions(directory_ / "bin/conda", std::filesystem::perms::owner_all);
  EXPECT_THAT(Install(checksum_), Exits(0, "/bin/conda env create"));
  EXPECT_EQ(downloads_, 0);
}

}  // namespace
}  // namespace gemmserve::testing
