// The input is a hostfile.

#include "launcher/model/placement/hostfile.h"

#include <fmt/format.h>

#include "tests/fuzz/launcher/checks.h"

namespace dslaunch::fuzz {
namespace {

std::string AsHostfile(const std::vector<Host>& hosts) {
  std::string text;
  for (const Host& host : hosts) {
    text += (host.user.empty() ? "" : host.user + '@') + host.name;
    if (host.slots) text += fmt::format(" slots={}", *host.slots);
    if (host.port) text += fmt::format(" port={}", *host.port);
    text += '\n';
  }
  return text;
}

/// ASCII text as PowerShell saves it.
std::string AsWindowsText(std::string_view text) {
  std::string bytes = "\xFF\xFE";
  for (const char c : text) {
    if (c == '\n') bytes += {'\r', '\0'};
    bytes += {c, '\0'};
  }
  return bytes;
}

void FuzzHostfile(std::string_view input) {
  const auto hosts = UnlessRefused([&] { return ParseHostfile(input, "hosts"); });
  if (!hosts) return;
  Require(!hosts->empty() && hosts->size() <= kMaxHosts, "the hosts are within their limit");
  std::uint64_t ranks = 0;
  for (const Host& host : *hosts) {
    CheckHostName(host.name);
    Require(!host.user.starts_with('-'), "ssh cannot take a user for an option");
    Require(host.slots != 0U && host.port != 0, "no host has 0 slots or port 0");
    ranks += host.slots.value_or(1);
  }
  Require(ranks <= kMaxRanks, "the ranks are within their limit");
  if (hosts->size() > 100) return;

  Require(ParseHostfile(AsHostfile(*hosts), "again") == hosts, "the hosts survive a round trip");
  if (std::ranges::all_of(input, [](char c) { return c > 0 && c != '\r'; })) {
    Require(ParseHostfile(AsWindowsText(input), "again") == hosts, "UTF-16 and CRLF read alike");
  }
}

const bool kHostfile = Register("hostfile", FuzzHostfile);

}  // namespace
}  // namespace dslaunch::fuzz
