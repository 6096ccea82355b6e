#include "launcher/model/diagnosis/blame.h"

#include <absl/strings/str_split.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <csignal>

namespace dslaunch {
namespace {

const std::string kFrames =
    "Traceback (most recent call last):\n  File \"train.py\", line 9, in <module>\n    step()\n";
const std::string kGloo =
    "RuntimeError: [../gloo/transport/tcp/pair.cc:547] Connection closed by peer [127.0.0.1]:41\n";
const std::string kChain = "During handling of the above exception, another exception occurred:\n";

v1::RankEnded Saying(const std::string& text) {
  v1::RankEnded end;
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    end.add_last_lines(line);
  }
  return end;
}

TEST(Blame, APlainFailureIsTheRanksOwn) {
  EXPECT_EQ(BlameOf(Saying("")), Blame::kOwn);
  EXPECT_EQ(BlameOf(Saying(kFrames + "ValueError: bad\n")), Blame::kOwn);
  EXPECT_EQ(BlameOf(Saying(kFrames + "torch.distributed.DistNetworkError: EADDRINUSE\n")),
            Blame::kOwn);
}

TEST(Blame, GlooAndNcclCasualtiesHaveLostAPeer) {
  EXPECT_EQ(BlameOf(Saying(kFrames + kGloo)), Blame::kLostPeer);
  EXPECT_EQ(BlameOf(Saying(kFrames + "torch.distributed.DistBackendError: NCCL error in: x.cpp\n"
                                     "ncclRemoteError: A call failed\n")),
            Blame::kLostPeer);
  std::string watchdog =
      "terminate called after throwing an instance of 'c10::DistBackendError'\n"
      "  what():  [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=5)\n";
  for (int frame = 0; frame < 40; ++frame) watchdog += "frame #1: c10d::Work\n";
  EXPECT_EQ(BlameOf(Saying(watchdog)), Blame::kWaitedInVain);
}

TEST(Blame, AWaitInVainAndItsCrashDumpAreAVictimsWords) {
  for (const char* words :
       {"torch.distributed.DistStoreError: Timed out after 601 seconds waiting for clients. 3/4 "
        "clients joined.\n",
        "torch.distributed.DistNetworkError: The client socket has timed out after 35000ms while "
        "trying to connect to (127.0.0.1, 23358).\n",
        "torch.distributed.DistBackendError: [1] is setting up NCCL communicator and retrieving "
        "ncclUniqueId from [0] via c10d key-value store by key '0', but store->get('0') got error: "
        "wait timeout after 600000ms, keys: /default_pg/0//cuda//0\n"}) {
    EXPECT_EQ(BlameOf(Saying(kFrames + words)), Blame::kWaitedInVain) << words;
  }
  v1::RankEnded end = Saying("Fatal Python error: Aborted\n  File \"train.py\", line 9 in step\n");
  end.set_signal(SIGABRT);
  EXPECT_EQ(BlameOf(end), Blame::kOwn);
  end.add_watchdog_lines("Terminating the process after attempting to dump debug info, due to");
  EXPECT_EQ(BlameOf(end), Blame::kWaitedInVain);
  end.set_signal(SIGSEGV);
  EXPECT_EQ(BlameOf(end), Blame::kOwn);
}

TEST(Blame, AnErrorThatTheWatchdogOnlyPassesOnIsTheRanksOwn) {
  EXPECT_EQ(
      BlameOf(Saying("terminate called after throwing an instance of 'c10::DistBackendError'\n"
                     "  what():  Process group watchdog thread terminated with exception: "
                     "CUDA error: device-side assert triggered\n")),
      Blame::kOwn);
}

TEST(Blame, AnotherBrokenConnectionOutranksThoseOfItsCasualties) {
  EXPECT_EQ(BlameOf(Saying(kFrames + "ConnectionResetError: Connection reset by peer\n")),
            Blame::kUnclear);
}

TEST(Blame, TheFirstExceptionOfAChainDecides) {
  EXPECT_EQ(BlameOf(Saying(kFrames + "KeyError: 1\n" + kChain + kFrames + kGloo)), Blame::kOwn);
  EXPECT_EQ(BlameOf(Saying(kFrames + kGloo + kChain + kFrames + "KeyError: 1\n")),
            Blame::kLostPeer);
}

TEST(Blame, PyTorchsPrefixAndPythonsColoursAreSeenThrough) {
  const auto found = ExceptionOf(Saying(
      "[rank2]: Traceback (most recent call last):\n[rank2]:   File \"t.py\"\n"
      "[rank2]: \x1b[1;35mValueError\x1b[0m: bad\nterminate called without an active exception\n"));
  ASSERT_TRUE(found);
  EXPECT_EQ(found->exception, "ValueError: bad");
}

TEST(Blame, AStoppedRankWasFailingOnlyIfItsOwnExceptionCameLast) {
  const auto was_failing = [](const std::string& text) {
    return WasAlreadyFailing(Saying(text), Blame::kLostPeer);
  };
  EXPECT_TRUE(was_failing(kFrames + "ValueError: bad\n"));
  EXPECT_FALSE(was_failing(kFrames + kGloo));
  EXPECT_FALSE(was_failing(kFrames + "ValueError: bad\nretry\n1\n2\n3\n"));
  EXPECT_FALSE(was_failing(""));
}

TEST(Blame, AnExceptionThatMayHaveBeenHandledMustExplainALostPeerJustThen) {
  v1::RankEnded end = Saying(kFrames + "ImportError: flash_attn\n");
  EXPECT_FALSE(WasAlreadyFailing(end, Blame::kUnclear));
  end.set_traceback_age_seconds(60);
  EXPECT_FALSE(WasAlreadyFailing(end, Blame::kLostPeer));
}

TEST(Blame, AnUncaughtExceptionCountsHoweverLongItsPeersTookToGiveUp) {
  v1::RankEnded recorded;
  recorded.set_traceback(kFrames + "KeyError: 1\n");
  for (v1::RankEnded end :
       {recorded, Saying("[rank1]: Traceback (most recent call last):\n[rank1]: KeyError: 1\n"),
        Saying("terminate called after throwing an instance of 'E'\n  what():  bad\n")}) {
    end.set_traceback_age_seconds(600);
    EXPECT_TRUE(WasAlreadyFailing(end, Blame::kLostPeer));
    EXPECT_TRUE(WasAlreadyFailing(end, Blame::kUnclear));
  }
}

RC_GTEST_PROP(Traceback, NoiseBeforeItChangesNothing, ()) {
  auto lines = *rc::gen::container<std::vector<std::string>>(
      rc::gen::oneOf(rc::gen::arbitrary<std::string>(),
                     rc::gen::element<std::string>("[rank", "[rank1]:", "\x1b[", "KeyError",
                                                   "  what():", "terminate called after throwing",
                                                   "Traceback (most recent call last):")));
  static_cast<void>(FindTraceback(lines));
  const std::size_t first = lines.size();
  lines.insert(lines.end(), {"Traceback (most recent call last):", "  File", "ValueError: bad"});
  const auto found = FindTraceback(lines);
  RC_ASSERT(found.has_value());
  RC_ASSERT(found->first_line == first);
  RC_ASSERT(found->exception == "ValueError: bad");
}

}  // namespace
}  // namespace dslaunch
