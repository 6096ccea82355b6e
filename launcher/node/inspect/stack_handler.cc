#include "launcher/node/inspect/stack_handler.h"

#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <stdexcept>
#include <thread>

#include "launcher/base/process_stat.h"
#include "launcher/base/system_files.h"
#include "launcher/node/inspect/elf_file.h"
#include "launcher/node/inspect/process_state.h"

namespace dslaunch {
namespace {

constexpr std::chrono::seconds kPatience{3};
constexpr std::chrono::milliseconds kPause{25};

std::filesystem::path AnswerFile(const std::filesystem::path& folder, pid_t pid) {
  return folder / fmt::format("stack-v1-{}", pid);
}

std::string AwaitAnswer(const std::filesystem::path& file, pid_t pid) {
  const Clock::time_point deadline = Clock::now() + kPatience;
  std::string answer;
  while (!answer.ends_with("\nend") && Clock::now() < deadline) {
    std::this_thread::sleep_for(kPause);
    const std::string before = std::exchange(answer, ReadSystemFile(file));
    // The fault handler marks no end. It has finished when it adds nothing, unless it lacks a core.
    const bool has_paused = answer == before && !ParseFaultHandler(answer).empty();
    if (has_paused && (answer.ends_with("<module>") || ReadState(pid) != v1::RankStack::RUNNING)) {
      break;
    }
  }
  return answer;
}

Frames NameAddresses(std::string_view answer, pid_t pid, const std::vector<Mapping>& mappings) {
  Frames frames;
  std::map<std::string, ElfFile> files;
  for (const std::string_view line : SplitLines(answer)) {
    const auto after = ParseHex(line);
    if (!after || frames.size() == kMostFrames) continue;
    // A call may be its function's last instruction.
    const std::uint64_t address = *after - (frames.empty() ? 0 : 1);
    const auto mapping = std::ranges::find_if(
        mappings, [&](const Mapping& m) { return m.start <= address && address < m.end; });
    if (mapping == mappings.end()) {
      frames.emplace_back();
      continue;
    }
    const ElfFile& file =
        files.try_emplace(mapping->path, pid, mapping->path, mappings).first->second;
    frames.push_back(MakeFrame(ShortenFunction(file.FunctionAt(address)), mapping->FileName()));
  }
  return frames;
}

}  // namespace

bool HasStackHandler(const std::filesystem::path& folder, pid_t pid) {
  if (::access(AnswerFile(folder, pid).c_str(), F_OK) != 0) return false;
  const auto process = ReadStat(pid);
  return process && process->Catches(SIGURG);
}

Frames AskStackHandler(const std::filesystem::path& folder, pid_t pid,
                       const std::vector<Mapping>& mappings, bool is_stopped) {
  const std::filesystem::path file = AnswerFile(folder, pid);
  resize_file(file, 0);
  ::syscall(SYS_tgkill, pid, pid, SIGURG);
  if (is_stopped) ::kill(pid, SIGCONT);
  const std::string answer = AwaitAnswer(file, pid);
  if (is_stopped) ::kill(pid, SIGSTOP);

  Frames frames = ParseFaultHandler(answer);
  if (frames.empty()) frames = NameAddresses(answer, pid, mappings);
  if (frames.empty()) throw std::runtime_error("its stack handler did not answer");
  return frames;
}

}  // namespace dslaunch
