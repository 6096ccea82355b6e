// The input's first byte chooses the options. Ranks' writes follow, with "|" between them; the
// first byte of each chooses the rank, and the time that passes.

#include "launcher/coordinator/output/renderer.h"

#include <absl/strings/escaping.h>

#include <array>
#include <nlohmann/json.hpp>

#include "launcher/coordinator/output/safe_text.h"
#include "tests/fuzz/target.h"

namespace dslaunch::fuzz {
namespace {

constexpr std::string_view kNoWrapping = "\x1b[?7l";  // It comes before a bar that may not fit.
constexpr Rank kRanks = 4;
using ByRank = std::array<std::string, kRanks>;

std::string Render(const OutputOptions& options, bool terminal, std::string_view writes,
                   ByRank& written) {
  Destination destination;
  if (terminal) destination.bar_area = [] { return BarArea{.rows = 2, .columns = 10'000}; };
  Renderer renderer(options, {destination});
  renderer.BeginAttempt(Roster(1, 1, {{.host = "a", .count = kRanks}}));
  std::string out;
  Clock::time_point now;
  while (!writes.empty()) {
    const unsigned choice = TakeByte(writes);
    const std::string_view bytes = TakeUntil(writes, '|');
    written.at(choice % kRanks) += bytes;
    renderer.Write({.rank = choice % kRanks}, bytes, {}, now);
    now += Duration(choice < 'a' ? 0 : 100 * (choice - 'a'));
    renderer.Advance(now);
    Require(!renderer.Deadline() || *renderer.Deadline() > now, "nothing stays overdue");
    out += renderer.Take(0);
  }
  renderer.Finish();
  Require(!renderer.Deadline(), "nothing is held after the end");
  return out + renderer.Take(0);
}

ByRank ReadRecords(std::string_view out) {
  ByRank seen;
  while (!out.empty()) {
    const auto record = nlohmann::json::parse(TakeUntil(out, '\n'));
    std::string bytes = record.at("text");
    if (record.contains("base64")) {
      Require(absl::Base64Unescape(record["base64"].get<std::string>(), &bytes), "it is base64");
    }
    if (!record.contains("partial")) bytes += '\n';
    for (const Rank rank : record.value("ranks", std::vector{record.at("rank").get<Rank>()})) {
      seen.at(rank) += bytes;
    }
  }
  return seen;
}

/// Whether the last sequence that sets colours, among those of a plausible size, sets any.
bool EndsInColour(std::string_view line) {
  bool coloured = false;
  for (; !line.empty(); line.remove_prefix(1)) {
    const std::string_view sequence = line.substr(0, ControlSequenceSize(line));
    if (sequence.ends_with('m') && sequence.size() < 64 &&
        sequence.find_first_not_of("0123456789;", 2) == sequence.size() - 1) {
      coloured = sequence.find_first_of("123456789") != std::string_view::npos;
    }
  }
  return coloured;
}

/// Without line ends, which are added where one rank interrupts another. Of merged lines, the
/// result means nothing.
ByRank ReadTaggedLines(std::string_view out, bool terminal) {
  ByRank seen;
  while (!out.empty()) {
    std::string_view line = TakeUntil(out, '\n');
    if (terminal && line.starts_with(kNoWrapping)) line.remove_prefix(kNoWrapping.size());
    if (terminal && line.empty()) continue;  // It steps over a row that its rank has risen from.
    Require(line.starts_with("[rank"), "every line has a tag");
    Require(!terminal || !EndsInColour(line), "a rank's colours end with its line");
    const std::string_view tag = TakeUntil(line, ']');
    TakeByte(line);
    seen.at(static_cast<std::size_t>(tag.back() - '0')) += line;
  }
  return seen;
}

void CheckQuoting(std::string_view bytes) {
  const auto is_control = [](char c) { return c >= 0 && c < ' ' && c != '\t' && c != '\n'; };
  const std::string xml = EscapeXml(bytes);
  Require(IsUtf8(xml) && std::ranges::none_of(xml, is_control) &&
              xml.find_first_of("<>\"") == std::string::npos,
          "text stays text in XML");
  const std::string defused = DefuseWorkflowCommands('\n' + Printable(bytes));
  Require(std::ranges::none_of(defused, is_control) && defused.find("\n::") == std::string::npos &&
              defused.find("##[") == std::string::npos,
          "quoted text commands neither a terminal nor a CI runner");
}

void FuzzRenderer(std::string_view input) {
  const unsigned choice = TakeByte(input);
  const OutputOptions options{.dedup = (choice & 1U) != 0, .json = (choice & 2U) != 0};
  const bool terminal = (choice & 4U) != 0;
  if ((choice & 8U) != 0) CheckQuoting(input);

  ByRank written;
  const std::string out = Render(options, terminal, input, written);
  const bool has_bars = input.find('\r') != std::string_view::npos;
  if (options.json) {
    Require(ReadRecords(out) == written || has_bars, "JSON gives back each rank's bytes");
    return;
  }
  const ByRank seen = ReadTaggedLines(out, terminal);
  if (has_bars || options.dedup || terminal) return;
  for (std::string& bytes : written) std::erase(bytes, '\n');
  Require(seen == written, "every byte comes out under its rank's tag");
}

const bool kRenderer = Register("renderer", FuzzRenderer);

}  // namespace
}  // namespace dslaunch::fuzz
