#include "launcher/command/check/check_starter.h"

#include <fmt/format.h>

#include <optional>
#include <sstream>
#include <utility>

#include "launcher/base/program_output.h"

namespace dslaunch {
namespace {

using Version = std::pair<int, int>;

struct Starter {
  const char* program;
  std::string_view product;
  std::string_view answer;  ///< What the line with its version starts with.
  const char* oldest;
  std::string_view need;
};

constexpr Starter kOpenSsh{"ssh", "OpenSSH", "OpenSSH_", "7.6", "its RemoteCommand option"};
constexpr Starter kSlurm{"srun", "Slurm", "slurm", "22.05", "steps that share GPUs and memory"};

std::optional<Version> ParseVersion(const std::string& text) {
  Version version;
  char dot = 0;
  if (std::istringstream(text) >> version.first >> dot >> version.second) return version;
  return std::nullopt;
}

/// "9.2p1" from "OpenSSH_9.2p1 Debian-2", "22.05.8" from "slurm-wlm 22.05.8".
std::string FindVersion(const Starter& starter, const std::string& output) {
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t start = line.find_first_of("0123456789");
    if (!line.starts_with(starter.answer) || start == std::string::npos) continue;
    return line.substr(start, line.find_first_not_of("0123456789.p", start) - start);
  }
  return "";
}

}  // namespace

StarterCheck CheckStarter(LaunchMethod method, const Environment& environment) {
  if (method != LaunchMethod::kSsh && method != LaunchMethod::kSrun) return {};
  const Starter& starter = method == LaunchMethod::kSsh ? kOpenSsh : kSlurm;
  const std::string found =
      FindVersion(starter, OutputOf({starter.program, "-V"}, environment).value_or(""));
  const std::optional<Version> version = ParseVersion(found);
  if (!version) {
    return {fmt::format("{}: its version is unknown; dslaunch needs {} {} or later\n",
                        starter.program, starter.product, starter.oldest)};
  }
  const std::string seen = fmt::format("{}: {} {}", starter.program, starter.product, found);
  if (*version >= ParseVersion(starter.oldest).value()) return {seen + '\n'};
  return {fmt::format("{} is too old; dslaunch needs {} or later for {}. Upgrade it, or use "
                      "--launcher daemon\n",
                      seen, starter.oldest, starter.need),
          true};
}

}  // namespace dslaunch
