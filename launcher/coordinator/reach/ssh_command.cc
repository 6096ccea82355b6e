#include "launcher/coordinator/reach/ssh_command.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "launcher/base/program_output.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/wire/tunnel/ticket.h"
#include "launcher/wire/tunnel/words.h"

namespace dslaunch {
namespace {

// Inside single quotes, only a backslash, `!` and a newline differ between shells, and this has
// none. `read` takes no byte too many, and an empty line ends the script. Our variables have a
// prefix so that none is one that the ranks inherit.
constexpr std::string_view kRemoteCommand =
    R"(exec /bin/sh -c 'dsl_nl=${IFS#??}; dsl_script=; )"
    R"(while read -r dsl_line && test -n "$dsl_line"; )"
    R"(do dsl_script=$dsl_script$dsl_line$dsl_nl; done; eval "$dsl_script"')";

// Nothing of a new copy runs until its files match the hash.
// Renaming a folder is atomic and fails if another job got there first. A cached copy that no
// longer runs is moved aside. One that was just touched is not pruned (node/build_cache.h).
constexpr std::string_view kScript = R"sh(say() { echo "$dsl_marker $1"; }
runs() { test "$(echo "$dsl_identify" | "$1" agent)" = "$dsl_build"; }
try() { if runs "$1" 2>/dev/null; then say agent; exec "$1" agent; fi; }
say login
try "$dsl_program"
say build
read -r dsl_hash dsl_size || exit
dsl_cache=${XDG_CACHE_HOME:-$HOME/.cache}/dslaunch/builds
touch -c "$dsl_cache/$dsl_hash" 2>/dev/null
try "$dsl_cache/$dsl_hash/bin/dslaunch"
(
  dsl_draft=$dsl_cache/draft-$dsl_nonce
  trap 'rm -rf "$dsl_draft"' EXIT
  trap 'exit 1' HUP PIPE TERM
  umask 077
  mkdir -p "$dsl_draft" || exit
  say copy
  head -c "$dsl_size" | (cd "$dsl_draft" && tar -xmf - && cat >/dev/null) || exit
  (
    cd "$dsl_draft/$dsl_hash" && dsl_sum=$(sha256sum <SHA256SUMS) || exit
    test "${dsl_sum#"$dsl_hash"}" != "$dsl_sum" && sha256sum -c SHA256SUMS >/dev/null 2>&1 && exit
    echo "the copy does not match its SHA-256" >&2
    exit 1
  ) || exit
  runs "$dsl_draft/$dsl_hash/bin/dslaunch" || { echo "the copy does not run there" >&2; exit 1; }
  mv "$dsl_draft/$dsl_hash" "$dsl_cache/" 2>/dev/null && exit
  runs "$dsl_cache/$dsl_hash/bin/dslaunch" 2>/dev/null && exit
  mv "$dsl_cache/$dsl_hash" "$dsl_draft/damaged"
  mv "$dsl_draft/$dsl_hash" "$dsl_cache/" || runs "$dsl_cache/$dsl_hash/bin/dslaunch"
) || exit
say agent
exec "$dsl_cache/$dsl_hash/bin/dslaunch" agent

)sh";

std::string Assign(std::string_view name, std::string_view value) {
  return fmt::format("dsl_{}='{}'\n", name,
                     absl::StrReplaceAll(value, {{"'", R"('\'')"}, {"\n", R"('"$dsl_nl"')"}}));
}

}  // namespace

std::vector<std::string> SshCommand(const Host& host, const SshOptions& options) {
  // ssh keeps the first value that it is given for each option.
  std::vector<std::string> argv = {"ssh"};
  if (!host.user.empty()) argv.insert(argv.end(), {"-l", host.user});
  if (host.port) argv.insert(argv.end(), {"-p", std::to_string(*host.port)});
  if (options.bypass_master) argv.insert(argv.end(), {"-o", "ControlPath=none"});
  // At a quieter level, OpenSSH 9.5 and later do not say that they were turned away.
  argv.insert(argv.end(), {"-o", "LogLevel=INFO"});
  argv.insert(argv.end(), options.user_arguments.begin(), options.user_arguments.end());
  if (options.is_hurried) argv.insert(argv.end(), {"-o", "ConnectTimeout=5"});
  argv.insert(argv.end(), {"-T", "-o", "BatchMode=yes", "-o", "RemoteCommand=none", "--", host.name,
                           std::string(kRemoteCommand)});
  return argv;
}

std::string SshDestination(const Host& host, std::span<const std::string> user_arguments) {
  std::vector<std::string> argv = {"ssh", "-G"};
  if (!host.user.empty()) argv.insert(argv.end(), {"-l", host.user});
  argv.insert(argv.end(), user_arguments.begin(), user_arguments.end());
  argv.insert(argv.end(), {"--", host.name});
  const std::string settings = OutputOf(std::move(argv), CurrentEnvironment()).value_or("");
  const auto value_of = [&](std::string_view key) {
    for (const std::string_view line : absl::StrSplit(settings, '\n')) {
      if (line.starts_with(key)) return std::string(line.substr(key.size()));
    }
    return std::string();
  };
  return fmt::format("{}@{}:{}", value_of("user "), value_of("hostname "), value_of("port "));
}

std::string NodeScript(std::string_view program, std::string_view build_id) {
  return Assign("marker", kTunnelMarker) + Assign("identify", kIdentifyRequest) +
         Assign("program", program) + Assign("build", build_id) + Assign("nonce", RandomHex(16)) +
         std::string(kScript);
}

std::string SshHint(const Host& host, std::string_view errors) {
  const std::string destination =
      (host.port ? fmt::format("-p {} ", *host.port) : "") +
      ShellQuote(host.user.empty() ? host.name : host.user + "@" + host.name);
  if (absl::StrContains(errors, "Permission denied")) {
    return fmt::format("ssh must log in without a prompt: try `ssh-copy-id {}` or `ssh-add`",
                       destination);
  }
  if (absl::StrContains(errors, "Host key verification failed")) {
    return fmt::format("run `ssh {}` once to check its host key", destination);
  }
  if (absl::StrContains(errors, "Could not resolve")) {
    return "check the name, or give it a HostName in ~/.ssh/config";
  }
  if (absl::StrContains(errors, "Connection refused")) {
    return "check that sshd runs there, or set --ssh_port";
  }
  return "";
}

bool WasTurnedAway(std::string_view errors) {
  // Before 9.5, OpenSSH's words for it start with [ssh|kex]_exchange_identification.
  constexpr auto kDropped = std::to_array<std::string_view>(
      {"exchange_identification", "Connection closed by", "Connection reset by", "Broken pipe"});
  // A proxy that fails for good, or a PAM module that refuses us, also closes the connection.
  constexpr auto kLasting = std::to_array<std::string_view>(
      {"Permission denied", "Access denied", "Host key verification", "Could not resolve",
       "connect to host", "open failed", "not found"});
  const auto is_said = [&](std::string_view phrase) { return absl::StrContains(errors, phrase); };
  return std::ranges::any_of(kDropped, is_said) && std::ranges::none_of(kLasting, is_said);
}

}  // namespace dslaunch
