#include "launcher/coordinator/output/write_queue.h"

#include <gtest/gtest.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "launcher/base/system.h"
#include "launcher/coordinator/output/file_sink.h"
#include "launcher/coordinator/output/standard_streams.h"

namespace dslaunch {
namespace {

/// Lowers a soft limit for as long as it lives.
class Limit {
 public:
  Limit(decltype(RLIMIT_FSIZE) resource, rlim_t value) : resource_(resource) {
    ::getrlimit(resource, &before_);
    const rlimit lowered{.rlim_cur = value, .rlim_max = before_.rlim_max};
    ::setrlimit(resource, &lowered);
  }
  Limit(const Limit&) = delete;
  Limit& operator=(const Limit&) = delete;
  ~Limit() { ::setrlimit(resource_, &before_); }

 private:
  decltype(RLIMIT_FSIZE) resource_;
  rlimit before_{};
};

class QueueToPipe : public ::testing::Test {
 protected:
  WriteQueue::Status AwaitNews() {
    pollfd bell{.fd = news->Get(), .events = POLLIN};
    EXPECT_EQ(::poll(&bell, 1, 60'000), 1);
    news->Clear();
    return queue.GetStatus();
  }

  /// Pushes numbered pieces of many sizes, three times as much as may stay in memory.
  std::string Flood() {
    std::string all;
    for (std::size_t i = 0; all.size() < 3 * WriteQueue::kMaxMemoryBytes; ++i) {
      const std::string piece = std::to_string(i) + std::string(i * i * 977 % 90'001, 'x') + '\n';
      queue.Push(piece);
      all += piece;
    }
    return all;
  }

  std::string Read(std::size_t size) const {
    std::string bytes(size, '\0');
    for (std::size_t done = 0; done < size;) {
      done += static_cast<std::size_t>(::read(pipe.read.Get(), &bytes[done], size - done));
    }
    return bytes;
  }

  Pipe pipe = MakePipe();
  std::shared_ptr<const Doorbell> news = std::make_shared<Doorbell>();
  WriteQueue queue{MakeStreamSink(pipe.write.Get()), news};
};

TEST_F(QueueToPipe, AStalledReaderGetsEverythingLater) {
  for (int round = 0; round < 2; ++round) {
    const std::string all = Flood();
    EXPECT_TRUE(queue.GetStatus().is_full);
    EXPECT_FALSE(queue.GetStatus().is_overflowing);
    EXPECT_TRUE(Read(all.size()) == all);
    EXPECT_FALSE(AwaitNews().is_full);
  }
}

TEST_F(QueueToPipe, LosesNothingWhenTheDiskHasNoRoomForTheBacklog) {
  const Limit limit(RLIMIT_FSIZE, 1 << 20);
  const std::string all = Flood();
  EXPECT_TRUE(queue.GetStatus().is_overflowing);
  EXPECT_TRUE(Read(all.size()) == all);
  EXPECT_FALSE(AwaitNews().is_overflowing);
}

TEST_F(QueueToPipe, NoticesTheReaderLeaveWithNothingToWrite) {
  pipe.read.Reset();
  EXPECT_EQ(AwaitNews().first_error, EPIPE);
}

TEST_F(QueueToPipe, DiscardsTheBacklogOnceTheReaderHasLeft) {
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));  // As main does.
  Flood();
  queue.RingWhenIdle();
  pipe.read.Reset();
  while (!AwaitNews().is_idle && !HasFailure()) {
  }
  EXPECT_EQ(queue.GetStatus().first_error, EPIPE);
  EXPECT_FALSE(queue.GetStatus().is_full);
}

class Files : public ::testing::Test {
 protected:
  void TearDown() override { remove_all(folder); }

  std::string Contents(const std::string& name) const {
    return (std::ostringstream() << std::ifstream(folder / name).rdbuf()).str();
  }

  std::filesystem::path folder = std::filesystem::path(::testing::TempDir()) / RandomHex(12);
};

TEST_F(Files, MayOutnumberTheDescriptors) {
  const Limit limit(RLIMIT_NOFILE, 32);
  FileSink sink;
  for (const std::string text : {"a", "b"}) {
    for (int i = 0; i < 100; ++i) ASSERT_EQ(sink.Write(folder / std::to_string(i), text).error, 0);
  }
  for (int i = 0; i < 100; ++i) EXPECT_EQ(Contents(std::to_string(i)), "ab");
}

TEST_F(Files, ComeBackWholeAtTheSecondCheckAfterTheyAreDeleted) {
  FileSink sink(folder);
  sink.Write(folder / "log", "before ");
  remove_all(folder);
  sink.Write(folder / "log", "between ");
  sink.Write(FileSink::kCheck, "");
  EXPECT_FALSE(exists(folder));
  sink.Write(FileSink::kCheck, "");
  EXPECT_EQ(sink.Write(folder / "log", "after").error, 0);
  EXPECT_EQ(Contents("log"), "before between after");
  EXPECT_EQ(status(folder).permissions(), std::filesystem::perms::owner_all);
}

TEST_F(Files, StartAfreshWhenTheyAreMoved) {
  FileSink sink;
  sink.Write(folder / "log", "before");
  rename(folder / "log", folder / "log.1");
  sink.Write(FileSink::kFinalCheck, "");
  sink.Write(folder / "log", "after");
  EXPECT_EQ(Contents("log.1"), "before");
  EXPECT_EQ(Contents("log"), "after");
}

TEST_F(Files, ThatWereDeletedWhileClosedAreReportedAndMarked) {
  const Limit limit(RLIMIT_NOFILE, 32);
  FileSink sink;
  for (int i = 0; i < 20; ++i) sink.Write(folder / std::to_string(i), "abc");
  remove_all(folder);
  EXPECT_EQ(sink.Write(FileSink::kFinalCheck, "").error, ENOENT);
  for (int i = 0; i < 20; ++i) {
    const std::string text = Contents(std::to_string(i));
    EXPECT_TRUE(text == "abc" || text == "\n[dslaunch: 3 bytes could not be written]\n") << text;
  }
}

TEST_F(Files, MarkTheGapWhenThereIsRoomAgain) {
  std::signal(SIGXFSZ, SIG_IGN);
  FileSink sink;
  int error = 0;
  {
    const Limit limit(RLIMIT_FSIZE, 4);
    error = sink.Write(folder / "log", "0123456789").error;
  }
  EXPECT_EQ(error, EFBIG);
  EXPECT_EQ(sink.Write(folder / "log", "later").error, 0);
  EXPECT_EQ(Contents("log"), "0123\n[dslaunch: 6 bytes could not be written]\nlater");
}

}  // namespace
}  // namespace dslaunch
