#include "launcher/coordinator/output/json_printer.h"

#include <absl/strings/escaping.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <array>

#include "launcher/coordinator/output/safe_text.h"
#include "launcher/coordinator/output/timestamp.h"

namespace dslaunch {
namespace {

std::string JsonString(std::string_view bytes) {
  return nlohmann::ordered_json(ToUtf8(bytes)).dump();
}

}  // namespace

std::string JsonPrinter::Opening(const Origin& origin) const {
  std::string opening =
      fmt::format(R"({{"schema":1,"time":"{}","stream":"{}","attempt":{},"rank":{},)",
                  UtcTimestamp(origin.time), origin.stream == Stream::kStdout ? "stdout" : "stderr",
                  roster_->CurrentAttempt(), origin.ranks.front());
  if (origin.ranks.size() > 1) {
    opening += fmt::format(R"("ranks":[{}],)", fmt::join(origin.ranks, ","));
  }
  return opening + R"("host":)" + JsonString(roster_->Host(origin.ranks.front()));
}

void JsonPrinter::AppendRecord(std::string_view opening, std::string_view text, bool partial) {
  out_ += opening;
  out_ += R"(,"text":)";
  out_ += JsonString(text);
  if (!IsUtf8(text)) out_ += fmt::format(R"(,"base64":"{}")", absl::Base64Escape(text));
  if (partial) out_ += R"(,"partial":true)";
  out_ += "}\n";
}

void JsonPrinter::Print(const Origin& origin, std::string_view bytes) {
  std::string joined;
  if (const auto cut = cut_.extract(origin.First())) {
    joined = cut.mapped().bytes.append(bytes);
    bytes = joined;
  }
  const std::string opening = Opening(origin);
  for (auto end = bytes.find('\n'); end != std::string_view::npos; end = bytes.find('\n')) {
    AppendRecord(opening, bytes.substr(0, end), false);
    bytes.remove_prefix(end + 1);
  }
  const std::size_t whole = bytes.size() - CutCharacterSize(bytes);
  if (whole > 0) AppendRecord(opening, bytes.substr(0, whole), true);
  if (whole < bytes.size()) {
    cut_[origin.First()] = {.bytes = std::string(bytes.substr(whole)), .time = origin.time};
  }
}

void JsonPrinter::Say(LogLevel level, std::string_view text, WallTime time) {
  constexpr std::array kNames = {"debug", "info", "warning", "error"};
  AppendRecord(fmt::format(R"({{"schema":1,"time":"{}","stream":"launcher","level":"{}")",
                           UtcTimestamp(time), kNames.at(static_cast<std::size_t>(level))),
               text, false);
}

void JsonPrinter::Finish() {
  for (const auto& [source, cut] : cut_) {
    AppendRecord(Opening({.ranks = {&source.rank, 1}, .stream = source.stream, .time = cut.time}),
                 cut.bytes, true);
  }
  cut_.clear();
}

}  // namespace dslaunch
