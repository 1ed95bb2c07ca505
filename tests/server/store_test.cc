#include "server/store/store.h"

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
    absl::StatusOr<AtomicFile> upload = store_->Begin(name);
    if (!upload.ok()) return upload.status();
    EXPECT_THAT(upload->Append(contents), IsOk());
    return store_->Commit(name, *std::move(upload));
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
  EXPECT_THAT(SafetensorsHeader::Read(old->file), IsOk());
}

TEST_F(StoreTest, ABadUploadLeavesTheOldVersionAndNothingElse) {
  const int64_t version = (*Put("w", FileOf(3)))->version;
  EXPECT_THAT(Put("w", FileOf(9).substr(0, 80)), Fails(StatusCode::kInvalidArgument, "truncated"));
  EXPECT_EQ((*store_->Read("w"))->version, version);
  EXPECT_EQ(Entries(), 1);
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
  const AtomicFile live = *store_->Begin("w");
  WriteWholeFile(path_ / ".gemmserve-partial-dead", "x");
  EXPECT_THAT(Store::Open(path_), IsOk());
  EXPECT_FALSE(std::filesystem::exists(path_ / ".gemmserve-partial-dead"));
  EXPECT_EQ(Entries(), 1);
}

}  // namespace
}  // namespace gemmserve::testing
