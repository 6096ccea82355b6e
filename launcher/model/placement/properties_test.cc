// Properties of every parser in this folder. They share a file because RapidCheck compiles slowly.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <set>

#include "launcher/base/text.h"
#include "launcher/model/placement/env_file.h"
#include "launcher/model/placement/filters.h"
#include "launcher/model/placement/hostfile.h"
#include "launcher/model/placement/lists.h"
#include "launcher/model/placement/test_support.h"

namespace dslaunch {
namespace {

using namespace std::string_literals;

/// From 0 to `end` - 1.
std::uint32_t Below(std::size_t end) {
  return *rc::gen::resize(100, rc::gen::inRange(0U, static_cast<std::uint32_t>(end)));
}

std::string OneOf(const std::vector<std::string>& choices) {
  return choices[Below(choices.size())];
}

/// Made of the grammars' own pieces, so that it gets past the first check.
std::string Soup() {
  static const std::vector<std::string> pieces = {
      "a",  "b",  "A=", "0",   "1",     "07",   "99999999999", " ",        "\n",    "\r",
      "=",  ":",  "::", ",",   "@",     "[",    "]",           "-",        "#",     "/*",
      "*/", "(x", ")",  "\"",  "'",     "\\",   "$",           "${",       "}",     ":-",
      ":+", "%",  "\t", "\0"s, "slots", "\x1B", "\xC2\xA0",    "\xFF\xFE", "[1-2]", " slots="};
  std::string text;
  for (std::uint32_t left = Below(9); left > 0; --left) text += OneOf(pieces);
  return text;
}

std::vector<Host> SomeHosts() {
  std::vector<Host> hosts;
  for (std::uint32_t i = Below(6) + 1; i > 0; --i) {
    hosts.push_back({.name = OneOf({"gpu-", "10.0.0.", "Node_"}) + std::to_string(i),
                     .user = OneOf({"", "me"}),
                     .slots = Below(4) + 2});
  }
  return hosts;
}

void Check(const std::function<void()>& property) { EXPECT_TRUE(rc::check(property)); }

TEST(Properties, AnyTextIsReadOrRefusedInPrintableWords) {
  const std::vector<Host> hosts = ParseHostfile("a:2\nb\n::1", "hosts");
  const std::vector<std::function<void(const std::string&)>> parsers = {
      [](const std::string& text) { RC_ASSERT(!ParseHostfile(text, "x").empty()); },
      [](const std::string& text) { RC_ASSERT(!ExpandNodeList(text, "x").empty()); },
      [](const std::string& text) { RC_ASSERT(!ExpandCounts(text, "x").empty()); },
      [](const std::string& text) { RC_ASSERT(std::ranges::is_sorted(ParseCoreList(text, "x"))); },
      [&](const std::string& text) { RC_ASSERT(!IncludeHosts(hosts, text).empty()); },
      [&](const std::string& text) { RC_ASSERT(!ExcludeHosts(hosts, text).empty()); },
      [](const std::string& text) { RC_ASSERT(!ApplyEnvFile(text).contains("")); }};
  Check([&] {
    for (int round = 0; round < 10; ++round) {
      const std::string text = OneOf({"", "a", "A="}) + Soup();
      for (const auto& parse : parsers) {
        const std::string error = UsageErrorOf([&] { parse(text); });
        RC_ASSERT(std::ranges::all_of(error, [](char c) { return c == '\n' || std::isprint(c); }));
      }
    }
  });
}

TEST(Properties, HostsSurviveAnyDialectAndLayout) {
  Check([] {
    const std::vector<Host> hosts = SomeHosts();
    std::string text = OneOf({"", "\xEF\xBB\xBF", "# hosts\n"});
    for (const Host& host : hosts) {
      const std::string name = OneOf({"", "\t"}) + (host.user.empty() ? "" : "me@") + host.name;
      const std::string end =
          OneOf({"", " ", " # x=1", "//"}) + OneOf({"\n", "\r\n", "\r", "\n\n"});
      const std::string form = OneOf({" slots=", "\tSLOTS = ", " cpu=", ":", "a line a slot"});
      if (form.starts_with('a')) {
        for (std::uint32_t slot = 0; slot < *host.slots; ++slot) text += name + end;
      } else {
        text += fmt::format("{}{}{}{}", name, form, *host.slots, end);
      }
    }
    RC_ASSERT(ParseHostfile(text, "hosts") == hosts);
  });
}

TEST(Properties, AFilterTouchesOnlyTheSlotThatItNames) {
  Check([] {
    const std::vector<Host> hosts = SomeHosts();
    const std::size_t chosen = Below(hosts.size());
    const std::uint32_t slot = Below(*hosts[chosen].slots);
    const std::string filter = fmt::format("{0}:{1}@{0}:{1}", hosts[chosen].name, slot);

    std::vector<Host> included = {hosts[chosen]};
    included.front().included_slots = {slot};
    std::vector<Host> excluded = hosts;
    excluded[chosen].excluded_slots = {slot};
    RC_ASSERT(IncludeHosts(hosts, filter) == included);
    RC_ASSERT(ExcludeHosts(hosts, filter) == excluded);
  });
}

TEST(Properties, CompactListsExpandToWhatWasCompacted) {
  Check([] {
    std::set<std::uint32_t> chosen = {Below(30)};
    for (std::uint32_t left = Below(30); left > 0; --left) chosen.insert(Below(30));
    const std::vector<std::uint32_t> numbers(chosen.begin(), chosen.end());
    std::vector<std::string> names;
    std::vector<std::string> runs;
    std::vector<std::uint32_t> counts;
    for (const std::uint32_t number : numbers) {
      names.push_back(fmt::format("n{}x", number));
      const std::uint32_t times = Below(3) + 1;
      runs.push_back(times == 1 ? std::to_string(number) : fmt::format("{}(x{})", number, times));
      counts.insert(counts.end(), times, number);
    }
    RC_ASSERT(ParseCoreList(FormatRanks(numbers), "x") == numbers);
    RC_ASSERT(ExpandNodeList("n[" + FormatRanks(numbers) + "]x", "x") == names);
    RC_ASSERT(ExpandCounts(fmt::to_string(fmt::join(runs, ",")), "x") == counts);
  });
}

TEST(Properties, AValueQuotedForAShellArrivesUnchanged) {
  Check([] {
    std::string value = Soup();
    std::erase_if(value, [](char c) { return c == '\0' || c == '\n' || c == '\r'; });
    const Environment environment =
        ApplyEnvFile("A=" + ShellQuote(value) + "$a # note", {{"a", "x"}});
    RC_ASSERT(environment.at("A") == value + "x");
  });
}

}  // namespace
}  // namespace dslaunch
