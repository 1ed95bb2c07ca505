#include "server/store/store.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "tests/support/arrays.h"
#include "tests/support/process.h"

namespace gemmserve::testing {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;

std::string FileOf(int64_t length) {
  const TensorEntry entry{"w", "F32", {length}, 0, 4 * length};
  return EncodeSafetensorsHeader({&entry, 1}) + std::string(entry.bytes, '\0');
}

class StoreTest : public ::testing::Test {
 protected:
  absl::StatusOr<std::shared_ptr<const StoredFile>> Put(const std::string& name, const std::string& contents) {
    ABSL_ASSIGN_OR_RETURN(Store::Upload upload, store_->Begin(name));
    ABSL_RETURN_IF_ERROR(store_->Append(upload, contents));
    return store_->Commit(std::move(upload));
  }
  int64_t Entries() const { return std::ranges::distance(std::filesystem::directory_iterator(path_)); }

  TemporaryDirectory directory_;
  std::filesystem::path path_ = directory_ / "new/store/";
  std::unique_ptr<Store> store_ = Store::Open(path_).value();
};

TEST_F(StoreTest, EachUploadIsANewVersionAndOldOnesStayReadable) {
  const int64_t first = (*Put("é b", FileOf(3)))->version;
  const auto old = *store_->Get("é b");
  EXPECT_EQ(old->version, first);
  std::set<int64_t> versions = {first};
  for (int i = 0; i < 20; ++i) {
    const int64_t version = (*Put("é b", FileOf(3)))->version;
    EXPECT_TRUE(versions.insert(version).second);
    EXPECT_EQ((*store_->Get("é b"))->version, version);
  }
  EXPECT_THAT(store_->Delete("é b"), IsOk());
  EXPECT_THAT(store_->Get("é b"), Fails(StatusCode::kNotFound, "é b"));
  EXPECT_THAT(store_->Delete("é b"), Fails(StatusCode::kNotFound, "é b"));
  EXPECT_TRUE(old->outdated);
  EXPECT_THAT(SafetensorsHeader::Read(**old->file.Open()), IsOk());
}

TEST_F(StoreTest, ABadUploadLeavesTheOldVersionAndNothingElse) {
  const int64_t version = (*Put("w", FileOf(3)))->version;
  EXPECT_THAT(Put("w", FileOf(9).substr(0, 80)), Fails(StatusCode::kInvalidArgument, "truncated"));
  EXPECT_EQ((*store_->Read("w"))->version, version);
  EXPECT_EQ(Entries(), 1);
}

TEST_F(StoreTest, ALargeUploadIsJudgedByItsHeader) {
  const std::string whole = FileOf(5 << 20);
  EXPECT_THAT(Put("w", whole + "x"), Fails(StatusCode::kInvalidArgument, "goes on after"));
  EXPECT_THAT(Put("w", whole.substr(0, whole.size() - 1)), Fails(StatusCode::kInvalidArgument, "truncated"));
  const TensorEntry huge{"w", "F32", {int64_t{1} << 58}, 0, int64_t{1} << 60};
  for (const auto& [start, words] : {std::pair(EncodeSafetensorsHeader({&huge, 1}), "the store's disk has room for"),
                                     {"version https://git-lfs.github.com/spec/v1", "Git LFS"}}) {
    Store::Upload upload = *store_->Begin("w");
    EXPECT_THAT(store_->Append(upload, start + whole).message(), ::testing::HasSubstr(words));
  }
  EXPECT_EQ(Entries(), 0);
  EXPECT_THAT(Put("w", whole), IsOk());
  EXPECT_EQ(ReadWholeFile(path_ / "w.safetensors"), whole);
}

TEST_F(StoreTest, TheLimitCountsUploadsInProgressButNotTheFileThatIsReplaced) {
  store_ = Store::Open(path_, 30 << 20).value();
  const std::string large = FileOf(5 << 20);
  {
    Store::Upload upload = *store_->Begin("a");
    ASSERT_THAT(store_->Append(upload, large.substr(0, 17 << 20)), IsOk());
    EXPECT_EQ(store_->space().used_bytes(), large.size());
    EXPECT_THAT(Put("b", FileOf(3 << 20)), Fails(StatusCode::kResourceExhausted, "limit is 31457280 (--store-mib)"));
  }
  for (int i = 0; i < 2; ++i) EXPECT_THAT(Put("a", large), IsOk());
  EXPECT_THAT(Put("b", large), Fails(StatusCode::kResourceExhausted, "--store-mib"));
  EXPECT_THAT(Put("b", FileOf(2 << 20)), IsOk());
  EXPECT_EQ(store_->space().limit_bytes(), 30 << 20);
}

TEST_F(StoreTest, ManyFilesInUseTakeFewDescriptorsAndNeverGiveAnotherVersionsBytes) {
  auto descriptors = [] { return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd")); };
  const int64_t before = descriptors();
  std::vector<std::shared_ptr<const StoredFile>> files;
  for (size_t i = 0; i < 3 * Store::kMostOpenFiles; ++i) {
    WriteWholeFile(directory_ / "next", FileOf(3));
    const std::filesystem::path path = path_ / absl::StrCat(i, ".safetensors");
    std::filesystem::rename(directory_ / "next", path);
    std::filesystem::last_write_time(path, std::filesystem::last_write_time(path) - std::chrono::hours(1));
    files.push_back(store_->Get(absl::StrCat(i)).value());
  }
  EXPECT_EQ(descriptors() - before, Store::kMostOpenFiles);
  std::array<std::byte, 8> bytes{};
  EXPECT_THAT(files[0]->file.ReadAt(0, bytes), IsOk());
  ASSERT_THAT(Put("0", FileOf(3)), IsOk());
  ASSERT_THAT(store_->Delete("1"), IsOk());
  for (const int i : {0, 1}) EXPECT_THAT(files[i]->file.ReadAt(0, bytes), Fails(StatusCode::kUnavailable, "changed"));
}

TEST_F(StoreTest, NamesNeverLeaveTheDirectory) {
  for (const std::string& name : std::vector<std::string>{
           "", "..", "../w", "/tmp/w", "a\\b", ".w", "a\nb", {"a\0b", 3}, "\xff", std::string(201, 'x')}) {
    EXPECT_THAT(store_->Begin(name), Fails(StatusCode::kInvalidArgument, "not a valid name"));
    EXPECT_THAT(store_->Get(name), Fails(StatusCode::kInvalidArgument, "not a valid name"));
    EXPECT_THAT(store_->Delete(name), Fails(StatusCode::kInvalidArgument, "not a valid name"));
  }
}

TEST_F(StoreTest, FollowsWhatOthersDoToTheDirectory) {
  WriteWholeFile(path_ / "copied.safetensors", FileOf(3));
  WriteWholeFile(path_ / "half.safetensors", FileOf(30).substr(0, 90));
  WriteWholeFile(path_ / "README.md", "hello");
  EXPECT_THAT(*store_->Names(), ElementsAre("copied", "half"));
  EXPECT_THAT(store_->Get("half"), Fails(StatusCode::kFailedPrecondition, "truncated"));
  const auto before = *store_->Get("copied");
  WriteWholeFile(path_ / "copied.safetensors", FileOf(5));
  EXPECT_THAT(before->CheckUnchanged(), Fails(StatusCode::kUnavailable, "changed"));
  store_->Refresh();
  EXPECT_THAT((*store_->Get("copied"))->header.tensors()[0].shape, ElementsAre(5));
}

TEST_F(StoreTest, OpeningRemovesDeadUploadsAndSparesLiveOnes) {
  const Store::Upload live = *store_->Begin("w");
  WriteWholeFile(path_ / ".gemmserve-partial-dead", "x");
  EXPECT_THAT(Store::Open(path_), IsOk());
  EXPECT_FALSE(std::filesystem::exists(path_ / ".gemmserve-partial-dead"));
  EXPECT_EQ(Entries(), 1);
}

}  // namespace
}  // namespace gemmserve::testing
