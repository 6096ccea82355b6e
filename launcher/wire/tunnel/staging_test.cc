#include <fcntl.h>
#include <gmock/gmock.h>

#include "launcher/base/errors.h"
#include "launcher/base/fd.h"
#include "launcher/base/testing.h"
#include "launcher/wire/tunnel/own_build.h"
#include "launcher/wire/tunnel/user_files.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

std::string Collect(const Upload& upload) {
  std::string bytes;
  for (std::string block; !(block = upload()).empty();) bytes += block;
  return bytes;
}

class UserFiles : public testing::Test {
 public:
  [[nodiscard]] v1::Manifest List() const {
    return ListStagedFiles(std::array{disk.Path() / "here"}, "");
  }

  /// The manifest as a node with a disk of its own sees it.
  [[nodiscard]] v1::Manifest Elsewhere(v1::Manifest manifest) const {
    for (v1::Manifest::Entry& entry : *manifest.mutable_entries()) {
      entry.mutable_path()->insert(disk.Path().string().size() + 1, "t");
    }
    return manifest;
  }

  /// Returns how many files travelled.
  long Copy(const v1::Manifest& manifest, std::size_t cut_at = std::string::npos) const {
    const v1::Manifest there = Elsewhere(manifest);
    const std::string needs = FindNeededFiles(there);
    const std::string stream =
        Collect(UploadFiles(std::make_shared<v1::Manifest>(manifest), needs));
    const UniqueFd input(::open(disk.Write("stream", stream.substr(0, cut_at)).c_str(), O_RDONLY));
    ReceiveFiles(there, needs, input.Get());
    return std::ranges::count(needs, '1');
  }

  ScratchFolder disk;
};

TEST_F(UserFiles, ArriveWithModesAndLinksAndTravelOnlyWhenChanged) {
  const std::string large((2 * kUploadBlockBytes) + 1, 'x');
  disk.Write("here/deep/er/it's \xff\n.bin", large);
  disk.Write("here/empty", "");
  fs::permissions(disk.Write("here/run", "v1"), fs::perms::owner_all);
  fs::create_symlink("..", disk.Path() / "here/loop");
  fs::create_directory(disk.Path() / "here/bare");

  EXPECT_EQ(Copy(List()), 3);
  EXPECT_TRUE(disk.Read("there/deep/er/it's \xff\n.bin") == large);
  EXPECT_EQ(fs::status(disk.Path() / "there/run").permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::read_symlink(disk.Path() / "there/loop"), "..");
  EXPECT_TRUE(fs::is_directory(disk.Path() / "there/bare"));

  EXPECT_EQ(Copy(List()), 0);
  disk.Write("here/run", "version 2");
  EXPECT_EQ(Copy(List()), 1);
  EXPECT_EQ(disk.Read("there/run"), "version 2");
}

TEST_F(UserFiles, SharedDiskNeedsNothingEvenIfAFileGrowsMeanwhile) {
  const fs::path log = disk.Write("here/job.log", "one\n");
  const v1::Manifest manifest = List();
  std::ofstream(log, std::ios::app) << "two\n";

  EXPECT_EQ(FindNeededFiles(manifest), "00");
}

TEST_F(UserFiles, CopyCutShortLeavesTheOldFileAndNoLitter) {
  disk.Write("here/file", "the new contents");
  disk.Write("there/file", "old");

  EXPECT_THAT([&] { Copy(List(), 10); }, ThrowsMessage<std::runtime_error>(HasSubstr("cut short")));
  EXPECT_EQ(disk.Read("there/file"), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(disk.Path() / "there"), {}), 1);
}

TEST_F(UserFiles, FileThatVanishesIsSkipped) {
  const fs::path swap = disk.Write("here/swap", "x");
  const v1::Manifest manifest = List();
  fs::remove(swap);
  Copy(manifest);

  EXPECT_TRUE(fs::is_empty(disk.Path() / "there"));
}

TEST_F(UserFiles, RetryOnASharedDiskUndoesNothingThatTheJobHasDone) {
  const fs::path checkpoint = disk.Write("here/checkpoint", "old");
  const fs::path pruned = disk.Write("here/step100/weights", "x").parent_path();
  const fs::path latest = disk.Path() / "here/latest";
  fs::create_symlink("step100", latest);
  const v1::Manifest launched = List();
  fs::rename(disk.Write("draft", "newer"), checkpoint);
  fs::remove_all(pruned);
  fs::remove(latest);
  fs::create_symlink("step200", latest);

  const v1::Manifest manifest = ListForRetry(launched);
  ASSERT_EQ(FindNeededFiles(manifest), "000");
  ReceiveFiles(manifest, "000", -1);
  EXPECT_EQ(fs::read_symlink(latest), "step200");
  EXPECT_FALSE(fs::exists(pruned));
}

TEST_F(UserFiles, RetryCreatesOnlyWhatIsMissingAndRefusesAnOutdatedCopy) {
  disk.Write("here/checkpoint", "old");
  const fs::path script = disk.Write("here/code/run", "v2");
  fs::create_symlink("code", disk.Path() / "here/link");
  disk.Write("there/checkpoint", "trained");

  EXPECT_EQ(Copy(ListForRetry(List())), 1);
  EXPECT_EQ(disk.Read("there/checkpoint"), "trained");
  EXPECT_EQ(disk.Read("there/link/run"), "v2");

  fs::last_write_time(disk.Path() / "there/code/run",
                      fs::last_write_time(script) - std::chrono::hours(1));
  EXPECT_THAT([&] { Copy(ListForRetry(List())); },
              ThrowsMessage<std::runtime_error>(HasSubstr("code/run is older")));
}

TEST_F(UserFiles, RetryLeavesAFileThatAppearsDuringTheCopy) {
  disk.Write("here/file", "old");
  const auto manifest = std::make_shared<v1::Manifest>(ListForRetry(List()));
  const std::string needs = FindNeededFiles(Elsewhere(*manifest));
  ASSERT_EQ(needs, "01");
  disk.Write("there/file", "new");
  const fs::path stream = disk.Write("stream", Collect(UploadFiles(manifest, needs)));
  ReceiveFiles(Elsewhere(*manifest), needs, UniqueFd(::open(stream.c_str(), O_RDONLY)).Get());

  EXPECT_EQ(disk.Read("there/file"), "new");
}

TEST_F(UserFiles, ErrorsNameThePath) {
  EXPECT_THAT([&] { return List(); }, ThrowsMessage<UsageError>(HasSubstr("here: No such file")));
  disk.Write("here/file", "x");
  disk.Write("there/file/in-the-way", "x");
  EXPECT_THAT([&] { Copy(List()); },
              ThrowsMessage<std::runtime_error>(HasSubstr("there/file: Is a directory")));
}

TEST(BuildArchive, TarUnpacksThisProgramAndItsLibrariesButNotGlibc) {
  const ScratchFolder disk;
  const BuildArchive archive(OpenOwnFiles(false));
  const std::string bytes = Collect(archive.StartUpload());
  ASSERT_EQ(bytes.size(), archive.Size());

  const std::string listing =
      RunShell("cd " + ShellQuote(disk.Path().string()) + " && tar -xmf - && cd " + archive.Hash() +
                   " && cmp bin/dslaunch " + ShellQuote(OwnExecutable().string()) +
                   " && sha256sum -c SHA256SUMS && sha256sum SHA256SUMS",
               disk.Write("archive", bytes));

  EXPECT_THAT(listing, HasSubstr("libcrypto.so"));
  EXPECT_THAT(listing, HasSubstr("libdslaunch_grpc.so: OK"));
  EXPECT_THAT(listing, HasSubstr("bin/dslaunch: OK\n" + archive.Hash()));
  EXPECT_THAT(listing, Not(HasSubstr("libc.so")));
  EXPECT_NE(BuildArchive(OpenOwnFiles(true)).Hash(), archive.Hash());
}

}  // namespace
}  // namespace dslaunch
