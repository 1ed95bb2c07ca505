// gemmserve and gemmctl as users run them.
#include "tests/e2e/programs.h"

#include <csignal>

#include "proto/version.h"
#include "server/engine/cuda_engine.h"
#include "tensor/array_file.h"

namespace gemmserve::testing {
namespace {

using enum DType;
using ::testing::HasSubstr;

TEST_F(Programs, StoreMultiplyFetchAndRemove) {
  StartServer();
  const Array a = RandomArray(kF16, {30, 7}, 1, Order::kColumnMajor);
  const Array w = RandomArray(kF16, {11, 30}, 2, Order::kColumnMajor);
  const Array c = RandomArray(kF32, {7, 11}, 3);
  const std::string out = directory_ / "réponse 1.npy";
  EXPECT_THAT(Ctl({"put", "head", Save("w é.npy", w)}), Exits(0, "head/weight\tF16\t[11, 30]"));
  EXPECT_THAT(Ctl({"ls"}), Exits(0, "head/weight\tF16\t[11, 30]"));
  ASSERT_THAT(Ctl({"get", "head", "-o", directory_ / "w.safetensors"}), Exits(0, ""));
  EXPECT_THAT(Ctl({"put", "copy", directory_ / "w.safetensors"}), Exits(0, "copy/weight"));
  for (const std::string& b :
       {std::string("@head"), std::string("@copy/weight"), directory_ / "w.safetensors:weight"}) {
    ASSERT_THAT(Ctl({"multiply", Save("a.npy", a), b, "-o", out, "--transpose-a", "--transpose-b", "--alpha", "-2",
                     "--c", Save("c.npy", c), "--beta", "0.5", "--priority", "low"}),
                Exits(0, ""));
    const Array d = LoadArray({out}).value();
    EXPECT_EQ(d.type, kF32);
    EXPECT_TRUE(IsProduct(MatrixOf(d), {MatrixOf(a).Transposed(), MatrixOf(w).Transposed(), MatrixOf(c), -2, 0.5}));
  }
  ASSERT_THAT(
      Ctl({"multiply", "@head", directory_ / "a.npy", "-o", directory_ / "d.safetensors", "--out-dtype", "bf16"}),
      Exits(0, ""));
  EXPECT_TRUE(IsProduct(MatrixOf(LoadArray({directory_ / "d.safetensors"}).value()), {MatrixOf(w), MatrixOf(a)}));
  ASSERT_THAT(Ctl({"get", "head", "-o", out}), Exits(0, ""));
  EXPECT_EQ(ValuesOf(LoadArray({out}).value()), ValuesOf(w));
  EXPECT_THAT(Ctl({"rm", "head"}), Exits(0, ""));
  EXPECT_THAT(Ctl({"rm", "head"}), Exits(1, "no file \"head\" is stored"));
}

TEST_F(Programs, AFailedCommandSaysWhyAndKeepsItsOutputFile) {
  StartServer();
  const std::string a = Save("a.npy", RandomArray(kF32, {2, 3}));
  const std::string out = directory_ / "out.npy";
  WriteWholeFile(out, "precious");
  EXPECT_THAT(Ctl({"multiply", a, a, "-o", out}), Exits(1, "they would fit with B transposed"));
  EXPECT_THAT(Ctl({"multiply", a, a, "-o", out, "--transpose-b", "--alpha", "1e99"}), Exits(1, "alpha"));
  EXPECT_THAT(Ctl({"multiply", a, a, "-o", out, "--transpose-b", "--out-dtype", "bf16"}), Exits(1, ".safetensors"));
  EXPECT_THAT(Ctl({"multiply", a, "@absent", "-o", out}), Exits(1, "no file \"absent\""));
  EXPECT_THAT(Ctl({"multiply", a, "head", "-o", out}), Exits(1, "stored weights are written @NAME"));
  EXPECT_THAT(Ctl({"mult"}), Exits(106, "The commands are multiply, run, put"));
  EXPECT_THAT(Ctl({"--version"}), Exits(0, kVersion));
  EXPECT_THAT(Ctl({"get", "absent", "-o", out}), Exits(1, "no file \"absent\""));
  EXPECT_THAT(Ctl({"put", "w", out}), Exits(1, "out.npy\": the file is truncated"));
  EXPECT_THAT(Ctl({"put", "../w", a}), Exits(1, "not a valid name"));
  EXPECT_EQ(ReadWholeFile(out), "precious");
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(directory_.path())), 3);
}

TEST_F(Programs, AResultAboveTwoGibibytesStreamsToItsFile) {
  StartServer();
  const Array a = RandomArray(kF64, {17000, 1}, 1);
  const Array b = RandomArray(kF64, {1, 16000}, 2);
  ASSERT_THAT(Ctl({"multiply", Save("a.npy", a), Save("b.npy", b), "-o", directory_ / "d.npy"}), Exits(0, ""));
  const Array d = LoadArray({directory_ / "d.npy"}).value();
  EXPECT_GT(d.bytes(), int64_t{1} << 31);
  for (int64_t row = 16999; row >= 0; row -= 13) {
    ASSERT_TRUE(IsProduct(MatrixOf(d).Rows(row, 1), {MatrixOf(a).Rows(row, 1), MatrixOf(b)}));
  }
  EXPECT_LT(server_->PeakMemoryBytes(), 512 << 20);
}

TEST_F(Programs, InfoHealthAndBench) {
  StartServer();
  EXPECT_THAT(Ctl({"info"}), Exits(0, "largest message  32 MiB"));
  EXPECT_THAT(Ctl({"health"}), Exits(0, "serving"));
  EXPECT_THAT(Ctl({"bench", "-n", "64", "-k", "64", "--seconds", "0.1", "--json"}),
              Exits(0, R"("failed":0,"wrong":0)"));
  EXPECT_EQ(Ctl({"ls"}).output, "");
  EXPECT_THAT(server_->output(), HasSubstr("try: server/gemmctl --server " + address_));
  server_->Signal(SIGTERM);
  EXPECT_EQ(server_->Wait(), 0);
  EXPECT_THAT(Ctl({"health"}), Exits(1, "no gemmserve answers"));
}

TEST_F(Programs, AnAcknowledgedUploadSurvivesAKill) {
  StartServer();
  const Array w = RandomArray(kF32, {500, 500});
  const Outcome put = Ctl({"put", "w", Save("w.npy", w)});
  server_->Signal(SIGKILL);
  EXPECT_TRUE(std::filesystem::exists(directory_ / "data/gemmserve/w.safetensors"));
  StartServer();
  EXPECT_EQ(Ctl({"ls"}).output, put.output);
  EXPECT_EQ(BytesOf(Client::Connect(address_).value()->Get("w").value()), BytesOf(w));
}

TEST_F(Programs, AutoTakesTheCpuOnlyWithoutAGpuAndSaysSo) {
  StartServer("auto");
  EXPECT_THAT(server_->output(), HasSubstr(HasNvidiaGpu() ? "device cuda:0" : "no NVIDIA GPU"));
  const std::string store = directory_ / "store";
  EXPECT_THAT(Run({"server/gemmserve", "--store", store, "--device", "cuda:99"}), Exits(1, "failed to open GPU 99"));
  EXPECT_THAT(Run({"server/gemmserve", "--store", store, "--device", "gpu"}),
              Exits(1, "not auto, cpu, cuda or cuda:N"));
}

}  // namespace
}  // namespace gemmserve::testing
