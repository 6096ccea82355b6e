#include "launcher/coordinator/output/renderer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>

namespace dslaunch {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;

Destination Terminal(std::size_t rows = 10, bool colour = false) {
  return {.bar_area = [rows] { return BarArea{.rows = rows, .columns = 40}; }, .colour = colour};
}

/// Four ranks, with stdout and stderr going to one place.
class Screen {
 public:
  explicit Screen(OutputOptions options = {}, Destination destination = {})
      : renderer(std::move(options), {std::move(destination)}) {
    renderer.BeginAttempt(Roster(1, 1, {{.host = "a", .first_rank = 0, .count = 4}}));
  }

  std::string Write(Rank rank, std::string_view bytes, Stream stream = Stream::kStdout) {
    renderer.Write({.rank = rank, .stream = stream}, bytes, WallTime(1500ms), now_);
    return renderer.Take(0);
  }
  std::string Say(std::string_view text, LogLevel level = LogLevel::kInfo) {
    renderer.Say(level, text, WallTime(2s));
    return renderer.Take(0);
  }
  std::string Wait(Clock::duration time) {
    now_ += time;
    if (renderer.Deadline() && *renderer.Deadline() <= now_) renderer.Advance(now_);
    return renderer.Take(0);
  }
  std::string Finish() {
    renderer.Finish();
    return renderer.Take(0);
  }

  Renderer renderer;

 private:
  Clock::time_point now_;
};

TEST(Lines, AreTaggedOnceAndKeepTheirBytes) {
  Screen screen;
  EXPECT_EQ(screen.Write(2, "a\n\n\xff\0b\n"s), "[rank 2] a\n[rank 2] \n[rank 2] \xff\0b\n"s);
}

TEST(Lines, NameTheHostWhenThereAreSeveralNodes) {
  Screen screen;
  screen.renderer.BeginAttempt(Roster(1, 2, {{"a", 0, 9}, {"gpu-b", 9, 2}}));
  EXPECT_EQ(screen.Write(10, "x\n"), "[rank 10 gpu-b] x\n");
  EXPECT_EQ(screen.renderer.PrefixWidth(), 16);
}

TEST(Lines, AnUndisturbedFragmentGoesOnUnderItsTag) {
  Screen screen;
  EXPECT_EQ(screen.Write(0, "name? "), "[rank 0] name? ");
  EXPECT_EQ(screen.Write(0, "ok\nnext"), "ok\n[rank 0] next");
  EXPECT_EQ(screen.Finish(), "\n");
}

TEST(Lines, AnInterruptedFragmentGoesOnUnderANewTag) {
  Screen screen;
  screen.Write(0, "one");
  EXPECT_EQ(screen.Write(1, "x\n"), "\n[rank 1] x\n");
  EXPECT_EQ(screen.Write(0, "two"), "[rank 0] two");
  EXPECT_EQ(screen.Write(0, "e\n", Stream::kStderr), "\n[rank 0] e\n");
  EXPECT_EQ(screen.Write(0, "\n\n"), "[rank 0] \n") << "only the second newline is a line";
}

TEST(Lines, TheLauncherStartsOnALineOfItsOwn) {
  Screen screen;
  screen.Write(0, "one");
  EXPECT_EQ(screen.Say("odd", LogLevel::kWarning), "\ndslaunch: warning: odd\n");
}

TEST(Lines, SeparateStreamsDoNotInterruptEachOther) {
  Renderer renderer({}, {{}, {}});
  renderer.Write({.rank = 0}, "a", {}, {});
  renderer.Write({.rank = 1, .stream = Stream::kStderr}, "e\n", {}, {});
  renderer.Say(LogLevel::kError, "bad", {});
  renderer.Write({.rank = 0}, "b\n", {}, {});
  EXPECT_EQ(renderer.Take(0), "[rank 0] ab\n");
  EXPECT_EQ(renderer.Take(1), "[rank 1] e\ndslaunch: bad\n");
}

TEST(Lines, DoNotRunOnIntoTheNextAttempt) {
  Screen screen({.tag = false});
  screen.Write(0, "old");
  screen.renderer.BeginAttempt(Roster(2, 1, {{"a", 0, 4}}));
  EXPECT_EQ(screen.Write(0, "new\n"), "\nnew\n");
}

TEST(Lines, CrlfIsALineEndHoweverItArrives) {
  Screen screen;
  EXPECT_EQ(screen.Write(0, "a\r\n\r\nb\r\r\n"), "[rank 0] a\n[rank 0] \n[rank 0] b\n");
  std::string out;
  for (const char* piece : {"c\r", "\n", "d\r", "\n", "e", "\r", "\n", "\r", "\n"}) {
    out += screen.Write(0, piece);
  }
  EXPECT_EQ(out, "[rank 0] c\n[rank 0] d\n[rank 0] e\n[rank 0] \n");
}

TEST(Lines, AReturnAmongBinaryBytesIsNoBar) {
  Screen screen;
  EXPECT_EQ(screen.Write(0, "\xff\rx\ry\n\0\rx\n"s), "[rank 0] \xff\rx\ry\n[rank 0] \0\rx\n"s);
}

TEST(Lines, BareOutputIsExact) {
  Screen screen({.tag = false});
  const std::string data = "\0\r\x01\na\rb\rc\nend"s;
  EXPECT_EQ(screen.Write(0, "a,b\r\n"), "a,b\r\n");
  EXPECT_EQ(screen.Write(0, data), data);
  EXPECT_EQ(screen.Finish(), "");
}

TEST(Lines, TimestampsComeBeforeTheTag) {
  Screen screen({.timestamps = true});
  EXPECT_THAT(screen.Write(1, "x\n"), MatchesRegex(R"(19[0-9-]+T[0-9:]+\.500 \[rank 1\] x.)"));
}

TEST(Lines, HiddenAndRedirectedStreamsAreLeftOut) {
  Screen screen({.shown_ranks = {{{1, 3}}},
                 .shown_local_ranks = {{0, 1, 2}},
                 .redirects = {.all_ranks = 1},
                 .tee = {.by_local_rank = {{2, 1}}}});
  std::string out;
  for (const Rank rank : {0U, 1U, 2U, 3U}) {
    out += screen.Write(rank, "o\n");
    out += screen.Write(rank, "e\n", Stream::kStderr);
  }
  EXPECT_EQ(out, "[rank 1] e\n[rank 2] o\n[rank 2] e\n");
}

TEST(Colour, TagsAreColouredByRank) {
  Screen screen({}, Terminal(10, true));
  EXPECT_EQ(screen.Write(0, "x\n"), "\x1b[36m[rank 0]\x1b[0m x\n");
  EXPECT_EQ(screen.Write(1, "x\n"), "\x1b[32m[rank 1]\x1b[0m x\n");
}

TEST(Colour, StaysWithTheRankThatSetIt) {
  Screen screen({}, Terminal());
  EXPECT_EQ(screen.Write(0, "\x1b[31ma\n"), "[rank 0] \x1b[31ma\x1b[0m\n");
  EXPECT_EQ(screen.Write(1, "b\n"), "[rank 1] b\n");
  EXPECT_EQ(screen.Write(0, "c\x1b[m\nd\n"), "[rank 0] \x1b[31mc\x1b[m\n[rank 0] d\n");
}

TEST(Colour, IsResetEvenAfterAnOverlongSequence) {
  Screen screen({}, Terminal());
  const std::string text = "\x1b[31ma\x1b[" + std::string(200, '1') + "mb";
  EXPECT_EQ(screen.Write(0, text + '\n'), "[rank 0] " + text + "\x1b[0m\n");
}

TEST(Colour, ASequenceCutInTwoIsNotBroken) {
  Screen screen({}, Terminal());
  std::string out = screen.Write(0, "\x1b[31ma\x1b[");
  out += screen.Write(0, "32mb\n");
  EXPECT_THAT(out, HasSubstr("\x1b[32mb\x1b[0m\n"));
}

TEST(Cursor, NothingReachesAnotherRanksRowsOrTheTerminalsModes) {
  for (const char* sequence :
       {"\x1b[A",         "\x1b[9F",      "\x1b[H",    "\x1b[3;1f",   "\x1b[2J",   "\x1b[1J",
        "\x1b[5M",        "\x1b[2T",      "\x1b[1;5r", "\x1b[?1049h", "\x1b[?25l", "\x1b[6n",
        "\x1b[>4;2m",     "\x1b[u",       "\033c",     "\x1bM",       "\0338",     "\x1b(0",
        "\x1b]0;title\a", "\x1bPq\x1b\\", "\x0e",      "\xc2\x8d",    "\b",        "\x1b[9D"}) {
    Screen screen({}, Terminal());
    screen.Write(0, "theirs\n");
    EXPECT_EQ(screen.Write(1, sequence + "x\n"s), "[rank 1] x\n") << sequence + 1;
  }
}

TEST(Cursor, StopsAtTheTag) {
  Screen screen({}, Terminal());
  EXPECT_EQ(screen.Write(0, "ab\b\b\bc\n"), "[rank 0] ab\b\bc\n");
  EXPECT_EQ(screen.Write(0, "ab\x1b[2Kc\n"), "[rank 0] ab\r\x1b[9C\x1b[Kc\n");
  EXPECT_EQ(screen.Write(0, "ab\x1b[1Gc\n"), "[rank 0] ab\r\x1b[9Cc\n");
  EXPECT_EQ(screen.Write(1, "\r5%\x1b[H\x1b[9D"), "[rank 1] 5%\x1b[2D\x1b[0m");
}

TEST(Cursor, RisesOverItsOwnRowsAlone) {
  Screen screen({}, Terminal());
  screen.Write(1, "theirs\n");
  screen.Write(0, "a\nb\n");
  EXPECT_EQ(screen.Write(0, "\x1b[5Ac\n"), "[rank 0] \r\x1b[K\x1b[2A\r\x1b[9Cc\n");
  EXPECT_EQ(screen.Write(1, "below b\n"), "\n[rank 1] below b\n");
}

TEST(Cursor, StaysDownWhereOthersWriteToo) {
  Screen screen({}, Terminal(1));
  EXPECT_EQ(screen.Write(0, "a\n\x1b[1Ab\n"), "[rank 0] a\n[rank 0] b\n");
}

TEST(Cursor, IsFreeForOneRankWithoutATag) {
  Screen screen({.tag = false}, Terminal());
  screen.renderer.BeginAttempt(Roster(1, 1, {{"a", 0, 1}}));
  EXPECT_EQ(screen.Write(0, "\x1b[2J\x1b[Hx\n"), "\x1b[2J\x1b[Hx\n");
}

TEST(Cursor, AnAnswerToATypedLineIsTagged) {
  Screen screen({}, Terminal());
  screen.Write(0, "(Pdb) ");
  screen.renderer.OnLineEchoed();
  EXPECT_EQ(screen.Write(0, "42\n"), "[rank 0] 42\n");
}

TEST(Bars, InALogShowNowAndThenAndAtTheEnd) {
  Screen screen;
  EXPECT_EQ(screen.Write(0, "\r1%"), "[rank 0] 1%\n");
  EXPECT_EQ(screen.Write(0, "\r2%\r3%"), "");
  EXPECT_EQ(screen.Wait(BarTracker::kSnapshotInterval - 1ms), "");
  EXPECT_EQ(screen.Wait(1ms), "[rank 0] 3%\n");
  EXPECT_EQ(screen.Wait(1h), "");
  EXPECT_EQ(screen.Write(0, "\r99%\r100%\ndone\n"), "[rank 0] 100%\n[rank 0] done\n");
}

TEST(Bars, TheLastStateOfACrashedRankIsKept) {
  Screen screen;
  screen.Write(0, "1%\r");
  EXPECT_EQ(screen.Write(0, "2%\r"), "");
  EXPECT_EQ(screen.Finish(), "[rank 0] 2%\n");
}

TEST(Bars, AMessageWrittenOverABarIsKept) {
  Screen screen;
  screen.Write(0, "\r1%");
  EXPECT_EQ(screen.Write(0, "\r2%\r  \rsaved\n\r2%"), "[rank 0] saved\n");
}

TEST(Bars, NestedOnesDoNotFloodALog) {
  Screen screen;
  screen.Write(0, "\repoch 1\n\rstep 0\x1b[A");
  for (int i = 0; i < 10; ++i) EXPECT_EQ(screen.Write(0, "\n\rstep 1\x1b[A"), "");
  EXPECT_EQ(screen.Write(0, "\repoch 2\n"), "[rank 0] epoch 2\n");
}

TEST(Bars, TextAfterANestedOneIsKept) {
  Screen screen;
  screen.Write(0, "\router\n\rinner\x1b[A");
  EXPECT_EQ(screen.Write(0, " Traceback\nFile\n"), "[rank 0] inner Traceback\n[rank 0] File\n");
}

TEST(Bars, ALongLineIsNotOne) {
  Screen screen;
  const std::string text(BarTracker::kMaxBarBytes + 1, 'x');
  EXPECT_EQ(screen.Write(0, "\r" + text + "\r" + text + "\n"),
            "[rank 0] " + text + "\n[rank 0] " + text + "\n");
}

TEST(Bars, OnATerminalEachHasARowBelowTheText) {
  Screen screen({}, Terminal());
  EXPECT_EQ(screen.Write(1, "\r1%"), "[rank 1] 1%");
  EXPECT_EQ(screen.Write(0, "\r5%"), "\r\x1b[K[rank 0] 5%\n[rank 1] 1%");
  EXPECT_EQ(screen.Write(2, "x\n"), "\r\x1b[K\x1b[A\x1b[K[rank 2] x\n[rank 0] 5%\n[rank 1] 1%");
  EXPECT_EQ(screen.Write(1, "\rdone\n"), "\r\x1b[K\x1b[A\x1b[K[rank 1] done\n[rank 0] 5%");
  EXPECT_EQ(screen.Finish(), "\r\x1b[K[rank 0] 5%\n");
}

TEST(Bars, ShareARowWhenThereIsOnlyOne) {
  Screen screen({}, Terminal(1));
  screen.Write(0, "\r5%");
  EXPECT_EQ(screen.Write(1, "\r1%"), "\r\x1b[K[rank 1] 1%");
}

TEST(Bars, AWideOneDoesNotWrap) {
  Screen screen({}, Terminal());
  const std::string wide(40, '#');
  EXPECT_EQ(screen.Write(0, "\r" + wide), "\x1b[?7l[rank 0] " + wide + "\x1b[?7h");
}

TEST(Bars, AStillOneLeavesAPromptAlone) {
  Screen screen({}, Terminal());
  screen.Write(0, "\r5%");
  EXPECT_EQ(screen.Write(1, "(Pdb) "), "\r\x1b[K[rank 1] (Pdb) ");
  EXPECT_EQ(screen.Wait(1h), "");
}

TEST(Dedup, ALineFromEveryRankDoesNotWait) {
  Screen screen({.dedup = true});
  for (const Rank rank : {3U, 0U, 1U}) EXPECT_EQ(screen.Write(rank, "same\n"), "");
  EXPECT_EQ(screen.Write(2, "same\n"), "[ranks 0-3] same\n");
}

TEST(Dedup, OtherLinesWaitForTheDelay) {
  Screen screen({.dedup = true});
  screen.Write(0, "own 0\nsame\n");
  screen.Write(2, "own 2\nsame\n");
  screen.Write(3, "same\n", Stream::kStderr);
  EXPECT_EQ(screen.Wait(Deduplicator::kDelay - 1ms), "");
  EXPECT_EQ(screen.Wait(1ms), "[rank 0] own 0\n[rank 2] own 2\n[ranks 0,2] same\n[rank 3] same\n");
}

TEST(Dedup, ARanksOwnRepeatsAreAllKept) {
  Screen screen({.dedup = true});
  screen.Write(0, "x\nx\nx\n");
  screen.Write(1, "x\nx\n");
  EXPECT_EQ(screen.Finish(), "[ranks 0-1] x\n[ranks 0-1] x\n[rank 0] x\n");
}

TEST(Dedup, PromptsAndTheLauncherDoNotOvertake) {
  Screen screen({.dedup = true});
  EXPECT_EQ(screen.Write(0, "a\n? "), "[rank 0] a\n[rank 0] ? ");
  EXPECT_EQ(screen.Write(0, "yes\nb\n"), "yes\n");
  EXPECT_EQ(screen.Say("news"), "[rank 0] b\ndslaunch: news\n");
}

TEST(Dedup, MemoryIsBounded) {
  Screen screen({.dedup = true});
  std::size_t held = 0;
  for (int i = 0; i < 200; ++i) {
    const std::string line = std::to_string(i) + std::string(100'000, 'x') + '\n';
    held += line.size() + std::string_view("[rank 0] ").size();
    held -= screen.Write(0, line).size();
    ASSERT_LE(held, Deduplicator::kMaxHeldBytes);
  }
  EXPECT_EQ(screen.Finish().size(), held);
}

TEST(Json, IsOneObjectALine) {
  Screen screen({.json = true}, Terminal(10, true));
  const std::string opening = R"({"schema":1,"time":"1970-01-01T00:00:01.500Z","stream":"stdout",)"
                              R"("attempt":1,"rank":3,"host":"a","text":)";
  EXPECT_EQ(screen.Write(3, "\"\\\x01\n"), opening + R"("\"\\\u0001"})" + '\n');
  EXPECT_EQ(screen.Write(3, "\xff\n"), opening + "\"\uFFFD\",\"base64\":\"/w==\"}\n");
  EXPECT_EQ(screen.Write(3, "caf\xc3"), opening + "\"caf\",\"partial\":true}\n");
  EXPECT_EQ(screen.Write(3, "\xa9\n"), opening + "\"\u00e9\"}\n");
  EXPECT_EQ(screen.Say("a\nb"), R"({"schema":1,"time":"1970-01-01T00:00:02.000Z",)"
                                R"("stream":"launcher","level":"info","text":"a\nb"})"
                                "\n");
}

TEST(Launcher, QuotedTextCannotCommandARunnerOrATerminal) {
  Screen screen({}, {.github_actions = true});
  EXPECT_EQ(screen.Say("a::b\n \u00a0::error::x\r::y ##[group]\x1b[2J\x07"),
            "dslaunch: a::b\n \u00a0\\::error::x\\x0d::y ##\\[group]\\x07\n");
}

}  // namespace
}  // namespace dslaunch
