// Tokens, TLS and client certificates.
#include <atomic>

#include "absl/time/clock.h"
#include "google/protobuf/descriptor.h"
#include "tests/e2e/certificates.h"
#include "tests/e2e/programs.h"
#include "tests/e2e/raw.h"

namespace gemmserve::testing {
namespace {

using enum absl::StatusCode;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using Channel = std::shared_ptr<grpc::Channel>;

absl::StatusOr<std::string> Gemm(const Channel& channel, const std::string& method, const std::string& token = "") {
  return RawCall(channel, "/gemmserve.v1.GemmService/" + method, "", token.empty() ? "" : "Bearer " + token);
}

class AccessTest : public Served {
 protected:
  void SetUp() override {
    options_.warn = [this](std::string_view) { ++warnings_; };
  }

  std::string Write(const std::string& name, const std::string& text) const {
    WriteWholeFile(directory_ / "next", text);
    std::filesystem::rename(directory_ / "next", directory_ / name);
    return directory_ / name;
  }

  void UseTls() {
    const Certificate own = ca_.Issue();
    options_.access.tls_cert = Write("server.pem", own.cert);
    options_.access.tls_key = Write("server.key", own.key);
  }

  Channel Plain() const { return RawChannel(server_->address()); }
  Channel Tls(const Certificate& trusted, const Certificate& own = {}) const {
    return RawChannel(server_->address(), grpc::SslCredentials({trusted.cert, own.key, own.cert}));
  }

  // Those of the services that reflection lists, apart from the health checks.
  static std::vector<std::string> GuardedMethods() {
    std::vector<std::string> methods;
    for (const char* name : {"gemmserve.v1.GemmService", "inference.GRPCInferenceService",
                             "grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection"}) {
      const auto* service = google::protobuf::DescriptorPool::generated_pool()->FindServiceByName(name);
      for (int i = 0; service != nullptr && i < service->method_count(); ++i) {
        const std::string_view method = service->method(i)->name();
        if (method != "ServerLive" && method != "ServerReady") methods.push_back(absl::StrCat("/", name, "/", method));
      }
    }
    return methods;
  }

  const Certificate ca_ = Certificate::MakeCa();
  std::atomic<int> warnings_ = 0;
};

TEST_F(AccessTest, EveryMethodButHealthNeedsTheToken) {
  options_.access.token_file = Write("token", "s3cret\n");
  Start();
  const Channel channel = Plain();
  const std::vector<std::string> methods = GuardedMethods();
  ASSERT_GE(methods.size(), 12);
  for (const std::string& method : methods) {
    SCOPED_TRACE(method);
    for (const char* header : {"", "s3cret", "Basic s3cret", "Bearer"}) {
      EXPECT_THAT(RawCall(channel, method, "", header), Fails(kUnauthenticated, "needs a token"));
    }
    for (const char* header : {"Bearer s3cre", "Bearer s3cret2", "Bearer S3CRET"}) {
      EXPECT_THAT(RawCall(channel, method, "", header), Fails(kUnauthenticated, "not valid"));
    }
    EXPECT_THAT(RawCall(channel, method, "", "bearer s3cret").status().code(),
                Not(::testing::AnyOf(kUnauthenticated, kPermissionDenied)));
  }
  EXPECT_EQ(Metric("access_refusals_total"), 7 * methods.size());
  EXPECT_TRUE(IsServing(channel));
}

TEST_F(AccessTest, OnlyTheAdminTokenChangesTheStoreAndItDoesAllElseToo) {
  options_.access = {.token_file = Write("token", "plain"), .admin_token_file = Write("admin", "admin")};
  Start();
  for (const char* method : {"Upload", "DeleteFile"}) {
    EXPECT_THAT(Gemm(Plain(), method), Fails(kUnauthenticated, "needs a token"));
    EXPECT_THAT(Gemm(Plain(), method, "plain"), Fails(kPermissionDenied, "admin token"));
    EXPECT_THAT(Gemm(Plain(), method, "admin"), Fails(kInvalidArgument, "not a valid name"));
  }
  for (const char* token : {"plain", "admin"}) EXPECT_THAT(Gemm(Plain(), "ListFiles", token), IsOk());
}

TEST_F(AccessTest, AnAdminTokenAloneGuardsOnlyTheStore) {
  options_.access.admin_token_file = Write("admin", "admin");
  Start();
  EXPECT_THAT(Gemm(Plain(), "ListFiles"), IsOk());
  EXPECT_THAT(Gemm(Plain(), "DeleteFile"), Fails(kPermissionDenied, "admin token"));
}

TEST_F(AccessTest, TokensRotateAndAreRevokedWithoutARestart) {
  options_.access.token_file = Write("token", "\xef\xbb\xbfold\r\n\r\n");
  Start();
  const Channel channel = Plain();
  auto accepts = [&](const char* token) { return Gemm(channel, "ListFiles", token).ok(); };
  EXPECT_TRUE(accepts("old"));
  Write("token", "old\n new \n");
  EXPECT_TRUE(Eventually([&] { return accepts("new"); }));
  std::filesystem::remove(options_.access.token_file);
  EXPECT_TRUE(Eventually([&] { return warnings_ == 1; }));
  EXPECT_TRUE(accepts("old") && accepts("new") && !accepts(""));
  Write("token", "");
  EXPECT_TRUE(Eventually([&] { return !accepts("old"); }));
  EXPECT_FALSE(accepts("new") || accepts(""));
}

TEST_F(AccessTest, TlsWithATokenAndAPlainPortForProbes) {
  UseTls();
  options_.access.token_file = Write("token", "s3cret");
  options_.health_listen = "127.0.0.1:0";
  Start();
  EXPECT_THAT(Gemm(Tls(ca_), "ListFiles", "s3cret"), IsOk());
  EXPECT_THAT(Gemm(Tls(ca_), "ListFiles"), Fails(kUnauthenticated, "needs a token"));
  EXPECT_EQ(Gemm(Plain(), "ListFiles", "s3cret").status().code(), kUnavailable);
  EXPECT_NEAR(Metric("tls_certificate_expiry_timestamp_seconds"), absl::ToUnixSeconds(absl::Now() + absl::Hours(24)),
              600);

  const Channel probe = RawChannel(server_->health_address());
  EXPECT_TRUE(IsServing(probe));
  EXPECT_EQ(RawCall(probe, "/inference.GRPCInferenceService/ServerReady").value(), "\x08\x01");
  for (const std::string& method : GuardedMethods()) {
    EXPECT_THAT(RawCall(probe, method, "", "Bearer s3cret"), Fails(kUnimplemented, "only health")) << method;
  }
}

TEST_F(AccessTest, OnlyHealthIsOpenWithoutATrustedClientCertificate) {
  UseTls();
  const Certificate clients = Certificate::MakeCa("clients");
  options_.access.tls_client_ca = Write("clients.pem", clients.cert);
  Start();
  EXPECT_THAT(Gemm(Tls(ca_, clients.Issue()), "ListFiles"), IsOk());
  for (const Certificate& stranger : {ca_.Issue(), Certificate::MakeCa("clients").Issue()}) {
    EXPECT_THAT(Gemm(Tls(ca_, stranger), "ListFiles").status().code(),
                ::testing::AnyOf(kUnavailable, kUnauthenticated));
  }
  const Channel anonymous = Tls(ca_);
  EXPECT_TRUE(IsServing(anonymous));
  for (const std::string& method : GuardedMethods()) {
    EXPECT_THAT(RawCall(anonymous, method), Fails(kUnauthenticated, "client certificate")) << method;
  }
}

TEST_F(AccessTest, CertificatesRotateAndAHalfDoneRotationHurtsNobody) {
  UseTls();
  options_.access.tls_client_ca = Write("clients.pem", ca_.cert);
  Start();
  const Certificate next_ca = Certificate::MakeCa("next");
  const Certificate next = next_ca.Issue();
  const Channel before = Tls(ca_, ca_.Issue());
  ASSERT_THAT(Gemm(before, "ListFiles"), IsOk());

  Write("server.pem", next.cert);
  EXPECT_TRUE(Eventually([&] { return warnings_ == 1; }));
  EXPECT_THAT(Gemm(Tls(ca_, ca_.Issue()), "ListFiles"), IsOk());

  Write("server.key", next.key);
  Write("clients.pem", next_ca.cert);
  EXPECT_TRUE(Eventually([&] { return Gemm(Tls(next_ca, next), "ListFiles").ok(); }));
  EXPECT_THAT(Gemm(Tls(next_ca, ca_.Issue()), "ListFiles"), Not(IsOk()));
  EXPECT_THAT(Gemm(before, "ListFiles"), IsOk());
}

TEST_F(AccessTest, AFileThatCannotBeUsedStopsTheStartAndIsNamed) {
  Start();
  const Certificate own = ca_.Issue();
  const std::string cert = Write("cert", own.cert);
  const std::string key = Write("key", own.key);
  const std::string token = Write("token", "s3cret");
  const std::vector<std::pair<AccessOptions, std::string>> cases = {
      {{.token_file = directory_ / "absent"}, "absent\": cannot open"},
      {{.token_file = Write("blank", " \n")}, "it has no token"},
      {{.token_file = Write("spaced", "\nBearer s3cret")}, "line 2 is not a token"},
      {{.token_file = Write("utf16", std::string("\xff\xfes\0", 4))}, "UTF-8"},
      {{.token_file = token, .admin_token_file = token}, "shares a token"},
      {{.tls_cert = cert}, "together"},
      {{.tls_client_ca = cert}, "needs --tls-cert"},
      {{.tls_cert = key, .tls_key = key}, "no certificate"},
      {{.tls_cert = Write("cut", own.cert + ca_.cert.substr(0, 200)), .tls_key = key}, "damaged"},
      {{.tls_cert = cert, .tls_key = cert}, "no private key"},
      {{.tls_cert = cert, .tls_key = Write("other", ca_.key)}, "cannot be used with the first certificate"},
      {{.tls_cert = cert, .tls_key = key, .tls_client_ca = token}, "--tls-client-ca"},
  };
  for (const auto& [access, words] : cases) {
    options_.access = access;
    const absl::Status status = Server::Start(options_, *engine_).status();
    EXPECT_THAT(status.message(), AllOf(HasSubstr(words), Not(HasSubstr("s3cret"))));
  }
}

TEST(OpenAddressTest, NeedsATokenOrClientCertificates) {
  auto check = [](const AccessOptions& access) {
    return ServerOptions{.listen = "0.0.0.0:1", .access = access}.Check();
  };
  EXPECT_THAT(check({.token_file = "t"}), IsOk());
  EXPECT_THAT(check({.tls_cert = "c", .tls_key = "k", .tls_client_ca = "ca"}), IsOk());
  EXPECT_THAT(check({.tls_cert = "c", .tls_key = "k"}), Fails(kInvalidArgument, "--token-file"));
  EXPECT_THAT(check({.admin_token_file = "a"}), Fails(kInvalidArgument, "--token-file"));
  EXPECT_THAT(ServerOptions{.health_listen = "0.0.0.0:1"}.Check(), Fails(kInvalidArgument, "--token-file"));
}

TEST_F(Programs, TheServerTakesItsTokenFromTheEnvironmentAndNeverPrintsOne) {
  WriteWholeFile(directory_ / "token", "s3cret");
  StartServer("cpu", {"GEMMSERVE_TOKEN_FILE=" + directory_ / "token"});
  EXPECT_THAT(Gemm(RawChannel(address_), "ListFiles", "s3cret"), IsOk());
  EXPECT_THAT(Gemm(RawChannel(address_), "ListFiles", "s3cret2"), Fails(kUnauthenticated, "not valid"));
  EXPECT_THAT(server_->output() + HttpGet(metrics_address_, "/metrics"), Not(HasSubstr("s3cret")));
  EXPECT_THAT(Run({"server/gemmserve", "--admin-token-file", ""}).output, HasSubstr("name is empty"));
}

}  // namespace
}  // namespace gemmserve::testing
