#include "tensor/array_file.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "tests/support/arrays.h"
#include "tests/support/process.h"

namespace gemmserve::testing {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;

template <typename T>
std::string Bytes(std::initializer_list<T> values, bool big_endian = false) {
  std::string bytes;
  for (const T value : values) {
    std::string one(reinterpret_cast<const char*>(&value), sizeof value);
    if (big_endian) std::ranges::reverse(one);
    bytes += one;
  }
  return bytes;
}

std::string Npy(const std::string& descr, const std::string& shape, const std::string& data, char version = 1,
                const std::string& fortran = "False") {
  const std::string header = "{'descr': " + descr + ", 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n";
  return std::string("\x93NUMPY") + version + '\0' + Bytes<size_t>({header.size()}).substr(0, version == 1 ? 2 : 4) +
         header + data;
}

std::string Safetensors(const std::string& header, const std::string& data) {
  return Bytes<size_t>({header.size()}) + header + data;
}

class ArrayFileTest : public ::testing::Test {
 protected:
  absl::StatusOr<Array> Load(const std::string& contents, const std::string& suffix = "") {
    const std::string path = directory_ / absl::StrCat("wéights ", files_++, ": a");
    WriteWholeFile(path, contents);
    return LoadArray(ArrayPath::Parse(path + suffix));
  }

  TemporaryDirectory directory_;
  int files_ = 0;
  const std::string six_ = Bytes<float>({1, 2, 3, 4, 5, 6});
};

TEST_F(ArrayFileTest, EveryFormOfNpyGivesTheSameValues) {
  for (const std::string& contents : {
           Npy("'<f4'", "(2, 3)", six_),
           Npy("'<f4'", "(2, 3)", six_, 2),
           Npy("\"<f4\"", "(2L, 3L)", six_, 3),
           Npy("'<f4'", "(2, 3)", Bytes<float>({1, 4, 2, 5, 3, 6}), 1, "True"),
           Npy("'>f8'", "(2, 3)", Bytes<double>({1, 2, 3, 4, 5, 6}, true)),
           Npy("'>f2'", "(2, 3)", Bytes<_Float16>({1, 2, 3, 4, 5, 6}, true)),
           Npy("'>i2'", "(2, 3)", Bytes<int16_t>({1, 2, 3, 4, 5, 6}, true)),
           Npy("'|u1'", "(2, 3)", Bytes<uint8_t>({1, 2, 3, 4, 5, 6})),
       }) {
    const absl::StatusOr<Array> array = Load(contents);
    ASSERT_THAT(array, IsOk()) << contents;
    EXPECT_THAT(array->shape, ElementsAre(2, 3));
    EXPECT_THAT(ValuesOf(*array), ElementsAre(1, 2, 3, 4, 5, 6)) << contents;
  }
}

TEST_F(ArrayFileTest, IntegersConvertOnlyWhenExact) {
  EXPECT_THAT(ValuesOf(*Load(Npy("'<i8'", "(2,)", Bytes<int64_t>({-7, INT64_MIN})))), ElementsAre(-7, -0x1p63));
  EXPECT_THAT(ValuesOf(*Load(Npy("'|i1'", "()", Bytes<int8_t>({-3})))), ElementsAre(-3));
  EXPECT_THAT(ValuesOf(*Load(Npy("'|b1'", "(2,)", Bytes<bool>({true, false})))), ElementsAre(1, 0));
  EXPECT_THAT(Load(Npy("'<u8'", "(1,)", Bytes<uint64_t>({UINT64_MAX}))),
              Fails(StatusCode::kFailedPrecondition, "exactly"));
}

TEST_F(ArrayFileTest, SoDoThoseOfACheckpoint) {
  auto load = [this](const std::string& type, const std::string& bytes) {
    return Load(Safetensors(
        R"({"w":{"dtype":")" + type + R"(","shape":[2],"data_offsets":[0,)" + std::to_string(bytes.size()) + "]}}",
        bytes));
  };
  EXPECT_THAT(ValuesOf(*load("I16", Bytes<int16_t>({-7, 300}))), ElementsAre(-7, 300));
  EXPECT_THAT(ValuesOf(*load("U8", Bytes<uint8_t>({255, 0}))), ElementsAre(255, 0));
  EXPECT_THAT(ValuesOf(*load("BOOL", Bytes<bool>({false, true}))), ElementsAre(0, 1));
  EXPECT_THAT(load("I64", Bytes<int64_t>({0, INT64_MAX})), Fails(StatusCode::kFailedPrecondition, "exactly"));
  EXPECT_THAT(load("I32", Bytes<int32_t>({1})), Fails(StatusCode::kFailedPrecondition, "not the size of I32 [2]"));
}

TEST_F(ArrayFileTest, ACheckpointMayHaveMetadataOtherTypesAndNoAlignment) {
  const std::string contents =
      Safetensors(R"({"__metadata__":{"format":"pt"},"mask":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1]},)"
                  R"("w:0":{"dtype":"F32","shape":[3,2],"data_offsets":[1,25]}})",
                  "x" + six_);
  EXPECT_THAT(ValuesOf(*Load(contents, ":w:0")), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(Load(contents, ":mask"), Fails(StatusCode::kInvalidArgument, "\"F8_E4M3\""));
  EXPECT_THAT(Load(contents, ":w"), Fails(StatusCode::kNotFound, "it has \"mask\", \"w:0\""));
  EXPECT_THAT(Load(contents), Fails(StatusCode::kInvalidArgument, "holds 2 tensors"));
}

TEST_F(ArrayFileTest, ABadFileGetsItsCause) {
  auto tensor = [](const std::string& shape, const std::string& offsets) {
    return R"({"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "empty"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"PK\x03\x04 and so on", ".npz"},
      {"\x80\x04\x95 and so on", "pickle"},
      {"1,2,3\n4,5,6\n", "neither"},
      {Npy("'<f4'", "(2, 3)", six_.substr(1)), "truncated"},
      {Npy("'<f4'", "(2, 3)", six_).substr(0, 30), "truncated"},
      {Npy("'<f4'", "(2, 2)", six_), "8 bytes after"},
      {Npy("'<f4'", "(2, 3)", six_, 4), "version 4"},
      {Npy("'<f4'", "(-2, 3)", six_), "'shape'"},
      {Npy("'<f4'", "(4611686018427387904, 4)", ""), "'shape'"},
      {Npy("'<c8'", "(3,)", six_), "complex"},
      {Npy("'|O'", "(3,)", six_), "objects"},
      {Npy("'<U3'", "(2,)", six_), "\"<U3\""},
      {Npy("'<V2'", "(12,)", six_), "bfloat16"},
      {Npy("[('x', '<f4')]", "(6,)", six_), "structured"},
      {Safetensors("{nonsense", six_), "JSON"},
      {Bytes<int64_t>({1 << 30}) + "{", "the limit is"},
      {Safetensors("{\"w\":3}", ""), "dtype"},
      {Safetensors("{\"w\":" + tensor("[6]", "[0,24]") + "}", six_.substr(4)), "truncated"},
      {Safetensors("{\"w\":" + tensor("[5]", "[0,20]") + "}", six_), "4 bytes after"},
      {Safetensors("{\"w\":" + tensor("[5]", "[4,24]") + "}", six_), "gap"},
      {Safetensors("{\"w\":" + tensor("[7]", "[0,24]") + "}", six_), "not the size of F32 [7]"},
      {Safetensors("{\"w\":" + tensor("[6.0]", "[0,24]") + "}", six_), "shape"},
      {Safetensors("{\"w\":" + tensor("[4611686018427387904,4]", "[0,0]") + "}", ""), "shape"},
      {Safetensors("{\"w\":" + tensor("[6]", "[24,0]") + "}", six_), "data_offsets"},
      {Safetensors("{\"v\":" + tensor("[6]", "[0,24]") + ",\"w\":" + tensor("[6]", "[0,24]") + "}", six_), "overlaps"},
  };
  for (const auto& [contents, cause] : cases) {
    EXPECT_THAT(Load(contents), Fails(StatusCode::kFailedPrecondition, cause));
  }
  EXPECT_THAT(LoadArray({directory_.path()}), Fails(StatusCode::kFailedPrecondition, "directory"));
  EXPECT_THAT(LoadArray({directory_ / "absent.npy"}), Fails(StatusCode::kNotFound, "absent.npy"));
}

TEST_F(ArrayFileTest, WhatIsWrittenReadsBack) {
  for (const char* name : {"x.npy", "x.safetensors"}) {
    for (const Shape& shape : {Shape{}, Shape{5}, Shape{0, 3}, Shape{2, 3, 4}}) {
      const Array array = RandomArray(DType::kF16, shape);
      ArrayWriter writer = *ArrayWriter::Create(directory_ / name, array.type, shape);
      std::memcpy(writer.array().data.get(), array.data.get(), array.bytes());
      ASSERT_THAT(writer.Commit(), IsOk());
      const absl::StatusOr<Array> read = LoadArray({directory_ / name});
      ASSERT_THAT(read, IsOk());
      EXPECT_EQ(read->shape, shape);
      EXPECT_EQ(BytesOf(*read), BytesOf(array));
    }
  }
}

TEST_F(ArrayFileTest, AnOutputKeepsItsLinkAndPermissionsAndIsNeverAPipe) {
  WriteWholeFile(directory_ / "private.npy", "old");
  std::filesystem::permissions(directory_ / "private.npy",
                               std::filesystem::perms::owner_read | std::filesystem::perms::owner_write);
  std::filesystem::create_symlink("private.npy", directory_ / "link.npy");
  EXPECT_THAT(ArrayWriter::Create(directory_ / "link.npy", DType::kF32, {3})->Commit(), IsOk());
  EXPECT_THAT(LoadArray({directory_ / "private.npy"}), IsOk());
  EXPECT_EQ(static_cast<int>(std::filesystem::status(directory_ / "link.npy").permissions()), 0600);
  ASSERT_EQ(mkfifo((directory_ / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(ArrayWriter::Create(directory_ / "pipe", DType::kF32, {3}),
              Fails(StatusCode::kFailedPrecondition, "regular"));
}

TEST_F(ArrayFileTest, AnUnfinishedWriteLeavesTheOldFileAndNothingElse) {
  WriteWholeFile(directory_ / "x.npy", "old");
  EXPECT_THAT(ArrayWriter::Create(directory_ / "x.npy", DType::kF32, {3}), IsOk());
  EXPECT_THAT(ArrayWriter::Create(directory_ / "x.npy", DType::kBF16, {3}),
              Fails(StatusCode::kInvalidArgument, "no bf16"));
  EXPECT_EQ(ReadWholeFile(directory_ / "x.npy"), "old");
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(directory_.path())), 1);
}

}  // namespace
}  // namespace gemmserve::testing
