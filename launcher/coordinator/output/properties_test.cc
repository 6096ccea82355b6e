#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "launcher/coordinator/output/deduplicator.h"
#include "launcher/coordinator/output/renderer.h"
#include "launcher/coordinator/output/report_files.h"
#include "launcher/coordinator/output/safe_text.h"

namespace dslaunch {
namespace {

using namespace std::string_literals;
using Words = std::vector<std::string>;

constexpr Rank kRanks = 4;
using ByRank = std::array<std::string, kRanks>;

std::size_t Below(std::size_t limit) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(0, limit));
}

std::string TextOf(const Words& words, std::size_t most = 12) {
  std::string text;
  for (std::size_t left = Below(most); left > 0; --left) text += words[Below(words.size())];
  return text;
}

const Words kPlain = {"a", "b", " ", "\n", "\n", "\xff", "\xc3", "\xa9", "\"", "\\", "\0"s, "\x1b"};
const Words kHostile = {"a",   "\n",       "\r", "\r\n",         "\x1b[A", "\x1b[",
                        "31m", "\xe2\x96", "::", "##",           "[",      "<",
                        "&",   "\0"s,      " ",  "\xef\xbf\xbf", "\b",     "\x1b[K",
                        "]]>", "\x1b[0m",  "\"", "\xed\xa0\x80"};

/// Renders random writes by random ranks, and notes in `written` what each one wrote.
std::string RenderRandom(const OutputOptions& options, const Destination& destination,
                         const Words& words, ByRank& written) {
  Renderer renderer(options, {destination});
  renderer.BeginAttempt(Roster(1, 1, {{.host = "a", .count = kRanks}}));
  std::string out;
  Clock::time_point now;
  for (std::size_t left = Below(40); left > 0; --left) {
    const auto rank = static_cast<Rank>(Below(kRanks));
    const std::string text = TextOf(words);
    written.at(rank) += text;
    renderer.Write({.rank = rank}, text, {}, now);
    now += Duration(Below(2000));
    renderer.Advance(now);
    out += renderer.Take(0);
  }
  renderer.Finish();
  return out + renderer.Take(0);
}

Words LinesOf(const std::string& text) {
  RC_ASSERT(text.empty() || text.ends_with('\n'));
  Words lines = absl::StrSplit(text, '\n');
  lines.pop_back();
  return lines;
}

TEST(Properties, EveryByteComesOutUnderItsRanksTag) {
  EXPECT_TRUE(rc::check([] {
    ByRank written;
    ByRank seen;
    for (const std::string& line : LinesOf(RenderRandom({}, {}, kPlain, written))) {
      RC_ASSERT(line.starts_with("[rank "));
      seen.at(static_cast<std::size_t>(line.at(6) - '0')) += line.substr(9);
    }
    for (std::string& text : written) std::erase(text, '\n');
    RC_ASSERT(seen == written);
  }));
}

TEST(Properties, JsonGivesBackTheExactBytes) {
  EXPECT_TRUE(rc::check([](bool dedup) {
    ByRank written;
    ByRank seen;
    for (const auto& line :
         LinesOf(RenderRandom({.dedup = dedup, .json = true}, {}, kPlain, written))) {
      const auto record = nlohmann::json::parse(line);
      std::string bytes = record["text"];
      if (record.contains("base64")) {
        RC_ASSERT(absl::Base64Unescape(record["base64"].get<std::string>(), &bytes));
      }
      if (!record.contains("partial")) bytes += '\n';
      for (const Rank rank : record.value("ranks", std::vector{record["rank"].get<Rank>()})) {
        seen.at(rank) += bytes;
      }
    }
    RC_ASSERT(seen == written);
  }));
}

TEST(Properties, NoLineEscapesItsTagWhateverTheControlCharacters) {
  EXPECT_TRUE(rc::check([](bool dedup, bool terminal) {
    Destination destination;
    if (terminal) destination.bar_area = [] { return BarArea{.rows = 2, .columns = 1000}; };
    ByRank written;
    std::string out = RenderRandom({.dedup = dedup}, destination, kHostile, written);
    // A bar that its rank rubbed out may leave the terminal on an erased row.
    if (terminal && out.ends_with("\x1b[K")) out += '\n';
    for (const std::string& line : LinesOf(out)) {
      // A bare newline steps over a row that its rank has risen from.
      RC_ASSERT(line.starts_with("[rank") || (terminal && line.empty()));
    }
  }));
}

TEST(Properties, DedupKeepsEachRanksLinesAndOrderWithinTheDelay) {
  EXPECT_TRUE(rc::check([] {
    ByRank written;
    ByRank seen;
    Clock::time_point now;
    Deduplicator dedup(kRanks + Below(2), [&](const Origin& origin, std::string_view line) {
      for (const Rank rank : origin.ranks) seen.at(rank) += line;
    });
    for (std::size_t left = Below(100); left > 0; --left) {
      const auto rank = static_cast<Rank>(Below(kRanks));
      const std::string text = TextOf({"a\n", "b\n", "c\n", "d\n", "e\n", "f\n"}, 4);
      written.at(rank) += text;
      dedup.Add({.rank = rank}, text, {}, now);
      now += Duration(Below(50));
      dedup.ReleaseDue(now);
    }
    dedup.ReleaseDue(now + Deduplicator::kDelay);
    RC_ASSERT(seen == written);
  }));
}

TEST(Properties, QuotedTextIsInert) {
  EXPECT_TRUE(rc::check([] {
    const std::string text = TextOf(kHostile, 30);
    const std::string xml = EscapeXml(text);
    RC_ASSERT(IsUtf8(xml));
    RC_ASSERT(xml.find_first_of("<>\"\r\b\x1b\0"s) == std::string::npos);
    RC_ASSERT(xml.find("\xef\xbf\xbf") == std::string::npos);
    for (const std::string& line : LinesOf(DefuseWorkflowCommands(Printable(text)) + '\n')) {
      RC_ASSERT(!absl::StripLeadingAsciiWhitespace(line).starts_with("::"));
      RC_ASSERT(line.find("##[") == std::string::npos);
    }
  }));
}

TEST(Properties, TheReportIsJsonWhateverItHolds) {
  EXPECT_TRUE(rc::check([] {
    const std::string text = TextOf(kHostile, 30);
    v1::Report report;
    report.mutable_cause()->add_last_lines(text);
    report.mutable_cause()->set_message(text);
    report.add_command(text);
    report.set_log_dir(text);
    v1::RankReport& rank = *report.add_ranks();
    rank.set_host(text);
    (*rank.mutable_progress()->mutable_values())[text] = NAN;
    const auto json = nlohmann::json::parse(FormatJsonReport(report));
    RC_ASSERT(json["cause"]["last_lines"][0].get<std::string>() == ToUtf8(text));
    RC_ASSERT(json["cause"]["rank"].is_null() && json["cause"]["host"].is_null());
    RC_ASSERT(json["ranks"][0]["progress"]["values"].front().is_null());
  }));
}

}  // namespace
}  // namespace dslaunch
