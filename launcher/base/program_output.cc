#include "launcher/base/program_output.h"

#include <fmt/ranges.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <span>
#include <utility>

#include "launcher/base/fd.h"
#include "launcher/base/proc.h"
#include "launcher/base/spawn.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"

namespace dslaunch {

std::optional<std::string> OutputOf(std::vector<std::string> argv, const Environment& environment) {
  const auto program = FindOnPath(argv.front(), Lookup(environment, "PATH").value_or(""));
  if (!program) return std::nullopt;
  Pipe pipe = MakePipe();
  const UniqueFd null = OpenDevNull();
  const pid_t child = Spawn({.executable = *program,
                             .argv = std::move(argv),
                             .environment = environment,
                             .stdin_fd = null.Get(),
                             .stdout_fd = pipe.write.Get(),
                             .stderr_fd = pipe.write.Get(),
                             .parent_death_signal = SIGKILL});
  pipe.write.Reset();
  std::string output = ReadUpTo(pipe.read.Get(), std::string::npos);
  ::waitpid(child, nullptr, 0);
  return output;
}

std::string SummarizeErrors(std::string_view errors) {
  constexpr std::size_t kMaxErrorLines = 4;
  std::vector<std::string> lines;
  for (const std::string_view piece : SplitLines(errors)) {
    std::string line(Trim(piece));
    std::ranges::replace_if(line, [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
    if (line.ends_with('.')) line.pop_back();
    const bool is_noise = line.empty() || line.starts_with("Warning: Permanently added");
    if (!is_noise && (lines.empty() || lines.back() != line)) lines.push_back(std::move(line));
  }
  const std::size_t count = std::min(lines.size(), kMaxErrorLines);
  return fmt::format("{}", fmt::join(std::span(lines).last(count), "; "));
}

}  // namespace dslaunch
