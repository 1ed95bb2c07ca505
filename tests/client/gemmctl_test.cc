// gemmctl with layers and models, with files as users save them, and with credentials.
#include <algorithm>

#include "tensor/array_file.h"
#include "tensor/npy.h"
#include "tests/e2e/certificates.h"
#include "tests/e2e/programs.h"

namespace gemmserve::testing {
namespace {

using enum DType;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

class Gemmctl : public Programs {
 protected:
  std::string Write(const std::string& name, const std::string& bytes) const {
    WriteWholeFile(directory_ / name, bytes);
    return directory_ / name;
  }
  static std::vector<double> Read(const std::string& path) { return ValuesOf(LoadArray({path}).value()); }

  const std::string x_ = Save("x.npy", ArrayOf(kF32, {2, 2}, {1, 2, 3, -4}));
  const std::string w_ = Save("w, é.npy", ArrayOf(kF32, {2, 3}, {1, 0, -1, 1, 2, 0}));
  const std::string bias_ = Save("bias.npy", ArrayOf(kF32, {3}, {0, 0, 6}));
  const std::string out_ = directory_ / "out.npy";
  const std::string indices_ = directory_ / "indices.npy";
};

TEST_F(Gemmctl, MultiplyTakesALayerAndTopK) {
  StartServer();
  ASSERT_THAT(Ctl({"put", "bias", bias_}), Exits(0, ""));
  ASSERT_THAT(Ctl({"multiply", x_, w_, "--bias", bias_, "--activation", "relu", "-o", out_}), Exits(0, ""));
  EXPECT_THAT(Read(out_), ElementsAre(3, 4, 5, 0, 0, 3));
  ASSERT_THAT(Ctl({"multiply", x_, w_, "--bias", "@bias", "--activation", "relu", "--top-k", "2", "--indices", indices_,
                   "-o", out_}),
              Exits(0, ""));
  EXPECT_THAT(Read(out_), ElementsAre(5, 4, 3, 0));
  EXPECT_THAT(Read(indices_), ElementsAre(2, 1, 2, 0));
  EXPECT_THAT(ReadWholeFile(indices_), HasSubstr("'<i8'"));
  ASSERT_THAT(Ctl({"multiply", x_, w_, "--activation", "relu", "--normalize", "-o", out_}), Exits(0, ""));
  EXPECT_THAT(Read(out_), ::testing::Pointwise(::testing::DoubleNear(1e-6), std::vector<double>{.6, .8, 0, 0, 0, 0}));
}

TEST_F(Gemmctl, MakesListsAndRunsModels) {
  StartServer();
  EXPECT_THAT(Ctl({"put-model", "m", "--layer", w_, "--bias", bias_, "--activation", "relu", "--layer", w_,
                   "--transpose", "--alpha", "-2"}),
              Exits(0, "m\tmodel\t2 layers, 2 -> 2 columns\tversion"));
  ASSERT_THAT(Ctl({"run", "m", x_, "-o", out_}), Exits(0, ""));
  EXPECT_THAT(Read(out_), ElementsAre(4, -22, 6, 0));

  const std::string checkpoint = directory_ / "check point.safetensors";
  ASSERT_THAT(Ctl({"get", "m", "-o", checkpoint}), Exits(0, ""));
  ASSERT_THAT(Ctl({"put-model", "--from", checkpoint, "--layer", "layers.0.weight", "--bias", "layers.0.bias", "best",
                   "--top-k", "1"}),
              Exits(0, ""));
  ASSERT_THAT(Ctl({"run", "@best", x_, "-o", out_, "--indices", indices_}), Exits(0, ""));
  EXPECT_THAT(Read(out_), ElementsAre(5, 3));
  EXPECT_THAT(Read(indices_), ElementsAre(2, 2));

  ASSERT_THAT(Ctl({"put", "copy", checkpoint}), Exits(0, "copy\tmodel"));
  ASSERT_THAT(Ctl({"put", "plain", w_}), Exits(0, ""));
  EXPECT_THAT(Ctl({"ls"}).output, ::testing::AllOf(HasSubstr("best\tmodel\t1 layer, 2 -> 3 columns, top 1\t"),
                                                   Not(HasSubstr("plain\tmodel")), Not(HasSubstr("layers.1.weight"))));
}

TEST_F(Gemmctl, AFailureKeepsBothOutputsAndTheStoredModel) {
  StartServer();
  const Outcome stored = Ctl({"put-model", "m", "--layer", w_, "--normalize"});
  ASSERT_THAT(stored, Exits(0, "model"));
  Write("out.npy", "scores");
  Write("indices.npy", "indices");
  auto top = [&](const std::string& output, const std::string& indices, const std::string& alpha = "1") {
    return Ctl({"multiply", x_, w_, "--top-k", "1", "-o", output, "--indices", indices, "--alpha", alpha});
  };
  EXPECT_THAT(top(out_, indices_, "1e99"), Exits(1, "alpha"));
  EXPECT_THAT(top(out_, directory_ / "absent/i.npy"), Exits(1, "absent/i.npy"));
  EXPECT_THAT(top(directory_ / "absent/d.npy", indices_), Exits(1, "absent/d.npy"));
  EXPECT_THAT(top(out_, directory_ / "./out.npy"), Exits(1, "the same file"));
  EXPECT_THAT(Ctl({"run", "m", x_, "-o", out_, "--indices", indices_}), Exits(1, "needs --top-k"));
  EXPECT_THAT(Ctl({"run", "m", w_, "-o", out_}), Exits(1, "takes 2 columns, and A [2, 3] has 3"));
  EXPECT_EQ(ReadWholeFile(out_), "scores");
  EXPECT_EQ(ReadWholeFile(indices_), "indices");

  EXPECT_THAT(Ctl({"put-model", "m", "--layer", w_, "--layer", w_}), Exits(1, "with transpose it would fit"));
  EXPECT_THAT(Ctl({"put-model", "m", "--bias", bias_, "--layer", w_}).output, HasSubstr("must follow the --layer"));
  EXPECT_THAT(Ctl({"put-model", "m", "--layer", w_, "--bias", bias_, "--bias", bias_}).output, HasSubstr("twice"));
  EXPECT_EQ(Ctl({"ls"}).output, stored.output);
}

TEST_F(Gemmctl, AFileAsUsersSaveItGivesTheCleanResultOrItsRemedy) {
  StartServer();
  auto npy = [&](const std::string& type, Order order, const std::string& elements) {
    std::string header = EncodeNpyHeader(kF32, {2, 2}, order).value();
    return header.replace(header.find("<f4"), 3, type) + elements;
  };
  std::string reversed(BytesOf(ArrayOf(kF32, {4}, {-4, 3, 2, 1})));
  std::ranges::reverse(reversed);
  for (const std::string& contents :
       {npy(">f4", Order::kRowMajor, reversed), npy("|i1", Order::kColumnMajor, "\x01\x03\x02\xfc")}) {
    const std::string path = Write("as sauvé: 1.npy", contents);
    ASSERT_THAT(Ctl({"put", "x", path}), Exits(0, ""));
    for (const std::string& a : {path, std::string("@x")}) {
      ASSERT_THAT(Ctl({"multiply", a, w_, "-o", out_}), Exits(0, ""));
      EXPECT_THAT(Read(out_), ElementsAre(3, 4, -1, -1, -8, -3));
    }
  }
  for (const auto& [contents, remedy] :
       {std::pair<std::string, std::string>(npy("<f4", Order::kRowMajor, "short"), "again"),
        {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
        {"\x80\x04\x95 and so on", "numpy.save"},
        {"PK\x03\x04 and so on", "numpy.save"},
        {npy("<c8", Order::kRowMajor, reversed + reversed), ".real"}}) {
    const std::string path = Write("bad.npy", contents);
    EXPECT_THAT(Ctl({"multiply", x_, path, "-o", out_}), Exits(1, remedy));
    EXPECT_THAT(Ctl({"put", "x", path}), Exits(1, remedy));
    EXPECT_THAT(Ctl({"put-model", "x", "--layer", path}), Exits(1, remedy));
  }
  EXPECT_THAT(Read(out_), ElementsAre(3, 4, -1, -1, -8, -3));
}

TEST_F(Gemmctl, EveryKindOfCallCarriesTheToken) {
  const std::string token = Write("token",
                                  "\xef\xbb\xbf"
                                  "a-long-enough-secret-token\r\n");
  StartServer("cpu", {"GEMMSERVE_TOKEN_FILE=" + token, "GEMMSERVE_SHARED_MEMORY=1"});
  EXPECT_THAT(Ctl({"health"}), Exits(0, "serving"));
  EXPECT_THAT(Ctl({"ls"}), Exits(1, "token"));
  for (const char* transport : {"unary", "client", "shared"}) {
    EXPECT_THAT(Ctl({"--token-file", token, "bench", "-n", "64", "-k", "64", "--seconds", "0.05", "--in-flight", "2",
                     "--top-k", "3", "--transport", transport}),
                Exits(0, "0 wrong, 0 failed"));
  }
  const auto client = Client::Connect(address_, {.block_bytes = 8, .security = {.token_file = token}}).value();
  EXPECT_THAT(client->Multiply(RandomArray(kF32, {4, 4}), RandomArray(kF32, {4, 4})), IsOk());  // Held.

  const Outcome malformed = Ctl({"ls", "--token-file", Write("words", "two secrets")});
  EXPECT_THAT(malformed, Exits(1, "words\": its first line must be a token"));
  EXPECT_THAT(malformed.output, Not(HasSubstr("secrets")));
  EXPECT_THAT(Ctl({"ls", "--token-file", directory_ / "absent"}), Exits(1, "absent"));
}

TEST_F(Gemmctl, ChecksTheServerAndShowsItsOwnCertificate) {
  const Certificate authority = Certificate::MakeCa();
  const Certificate server = authority.Issue("DNS:gemm.test"), user = authority.Issue();
  const std::string ca = authority.SaveCert(directory_ / "ca.pem");
  const std::string cert = user.SaveCert(directory_ / "user.pem"), key = user.SaveKey(directory_ / "user.key");
  StartServer("cpu", {"GEMMSERVE_TLS_CERT=" + server.SaveCert(directory_ / "server.pem").string(),
                      "GEMMSERVE_TLS_KEY=" + server.SaveKey(directory_ / "server.key").string(),
                      "GEMMSERVE_TLS_CLIENT_CA=" + ca});
  const std::string name = "--tls-server-name=gemm.test";
  EXPECT_THAT(Ctl({"health", "--tls-ca", ca, name}), Exits(0, "serving"));
  EXPECT_THAT(Ctl({"health"}), Exits(1, "without TLS"));
  EXPECT_THAT(Ctl({"health", "--tls-ca", ca}), Exits(1, "with TLS"));  // Another name.
  EXPECT_THAT(Ctl({"health", "--tls", name}), Exits(1, "with TLS"));   // Another authority.
  EXPECT_THAT(Ctl({"ls", "--tls-ca", ca, name}), Exits(1, "certificate"));
  EXPECT_THAT(Ctl({"ls", "--tls-ca", key}), Exits(1, "no certificate in PEM"));
  EXPECT_THAT(Ctl({"ls", "--tls-cert", cert}), Exits(1, "together"));
  EXPECT_THAT(Run({"client/cli/gemmctl", "bench", "-n", "64", "-k", "64", "--seconds", "0.05"},
                  {"GEMMSERVE_SERVER=" + address_, "GEMMSERVE_TLS_CA=" + ca, "GEMMSERVE_TLS_CERT=" + cert,
                   "GEMMSERVE_TLS_KEY=" + key, "GEMMSERVE_TLS_SERVER_NAME=gemm.test"}),
              Exits(0, "0 wrong, 0 failed"));
}

}  // namespace
}  // namespace gemmserve::testing
