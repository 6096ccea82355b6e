#include "launcher/node/inspect/stack_look.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <map>
#include <stdexcept>
#include <thread>

#include "launcher/base/proc.h"
#include "launcher/base/process_stat.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/model/diagnosis/places.h"
#include "launcher/node/inspect/effort.h"
#include "launcher/node/inspect/process_state.h"
#include "launcher/node/inspect/python_stack.h"
#include "launcher/node/inspect/sleeps.h"
#include "launcher/node/inspect/stack_handler.h"
#include "launcher/node/inspect/stack_tool.h"

namespace dslaunch {
namespace {

using Stack = v1::RankStack;

bool Communicates(const std::vector<Mapping>& mappings) {
  return std::ranges::any_of(mappings, [](const Mapping& mapping) {
    const std::string_view name = mapping.FileName();
    return name.starts_with("libtorch") || name.starts_with("libnccl") ||
           name.starts_with("libmpi") || name.starts_with("libdslaunch");
  });
}

bool IsGpuDevice(const Mapping& mapping) {
  return mapping.path.starts_with("/dev/nvidia") || mapping.path == "/dev/kfd";
}

/// The process that does the rank's work: below its wrappers, and above its data loaders.
pid_t FindProgram(pid_t root, const std::filesystem::path& folder) {
  constexpr std::size_t kMostProcesses = 64;
  std::vector<pid_t> tree = {root};
  std::optional<pid_t> first_python;
  std::optional<pid_t> first_leaf;
  for (std::size_t i = 0; i < std::min(tree.size(), kMostProcesses); ++i) {
    const pid_t pid = tree[i];
    const std::vector<Mapping> mappings = ReadMappings(pid);
    if (Communicates(mappings) || HasStackHandler(folder, pid)) return pid;
    if (!first_python && IsPython(mappings)) first_python = pid;
    const std::vector<pid_t> children = LiveChildren(pid);
    // A wrapper does nothing but wait for its children.
    if (!first_leaf && (children.empty() || ReadState(pid) != Stack::BLOCKED)) first_leaf = pid;
    tree.insert(tree.end(), children.begin(), children.end());
  }
  return first_python.value_or(first_leaf.value_or(root));
}

/// The commonest of a few glances, since any process is now and then awake or reading a disk.
Stack::State UsualState(pid_t pid) {
  constexpr int kGlances = 5;
  std::map<Stack::State, int> counts;
  for (int i = 0; i < kGlances; ++i) {
    if (i > 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    ++counts[ReadState(pid)];
  }
  return std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })
      ->first;
}

/// Adds the text of a Python frame's line, if it is short and its file can be read.
void QuoteLine(pid_t pid, v1::StackFrame& frame) {
  constexpr std::size_t kLongest = 80;
  constexpr std::uintmax_t kLargestFile = 4U << 20U;
  if (!frame.file().ends_with(".py") || frame.line() == 0) return;
  const auto path = std::filesystem::path(fmt::format("/proc/{}/cwd", pid)) / frame.file();
  if (std::error_code error; std::filesystem::file_size(path, error) > kLargestFile) return;
  std::ifstream file(path);
  std::string line;
  for (std::uint32_t number = 0; number < frame.line(); ++number) {
    if (!std::getline(file, line)) return;
  }
  if (Trim(line).size() <= kLongest) frame.set_code(Trim(line));
}

class Examination {
 public:
  Examination(const Look& look, LookContext& context)
      : look_(&look), context_(&context), pid_(FindProgram(look.rank.pid, context.folder)) {
    stack_.set_rank(look.rank.rank);
    stack_.set_pid(pid_);
    stack_.set_program(ReadProc(pid_, "comm"));
    stack_.set_state(UsualState(pid_));
  }

  Stack Run() && {
    if (stack_.state() == Stack::EXITED) return stack_;
    const std::vector<Mapping> mappings = ReadMappings(pid_);
    stack_.set_uses_gpu(std::ranges::any_of(mappings, IsGpuDevice));
    const bool is_python = IsPython(mappings);
    const bool has_handler = HasStackHandler(context_->folder, pid_);
    const bool is_stopped = stack_.state() == Stack::STOPPED;
    // Such a process takes no signal, and a debugger would wait for it.
    const bool is_held = stack_.state() == Stack::UNINTERRUPTIBLE;
    const auto ask_handler = [&] {
      return AskStackHandler(context_->folder, pid_, mappings, is_stopped);
    };

    const bool is_glance = look_->kind == v1::Survey::GLANCE;
    if (is_python) {
      if (!is_glance) TryTool(kPySpy);
      Try("memory", [&] { return ReadPythonStack(pid_, mappings); });
      if (is_glance) TryTool(kPySpy);
    }
    if (has_handler && !is_stopped && !is_held) Try("own handler", ask_handler);
    if (!is_held && !is_glance) {
      TryTool(kEuStack);
      TryTool(kGdb);
    }
    if (has_handler && is_stopped && look_->kind == v1::Survey::LAST_STACKS)
      Try("own handler", ask_handler);
    if (is_glance) {
      CountWork(look_->rank.pid, stack_);
      stack_.set_spins(is_python && stack_.state() == Stack::RUNNING &&
                       SpinsInPython(pid_, mappings));
      if (const auto sleep = ReadSleep(pid_)) stack_.set_sleep_seconds(sleep->count());
    }

    if (!stack_.frames().empty()) {
      QuoteLine(pid_, *stack_.mutable_frames(FindUsersFrame(stack_.frames())));
    } else {
      if (is_held) {
        problems_.push_back("the kernel holds it in " + ReadProc(pid_, "wchan"));
      } else if (is_python && !has_handler) {
        problems_.emplace_back("install py-spy, or call dslaunch.enable_stacks() in the script");
      } else if (is_glance) {
        problems_.emplace_back("`dslaunch stacks` tries a debugger");
      } else if (!found_tool_) {
        problems_.emplace_back("install eu-stack (elfutils) or gdb on its node");
      }
      stack_.set_problem(fmt::to_string(fmt::join(problems_, "; ")));
    }
    return stack_;
  }

 private:
  /// Does nothing once there is a stack.
  void Try(std::string_view source, const std::function<Frames()>& take) {
    if (!stack_.frames().empty() || context_->is_cancelled) return;
    try {
      const Frames frames = take();
      stack_.mutable_frames()->Assign(frames.begin(), frames.end());
      if (!frames.empty()) stack_.set_source(source);
    } catch (const std::exception& error) {
      problems_.emplace_back(error.what());
    }
  }

  void TryTool(const StackTool& tool) {
    Try(tool.name, [&] {
      const auto path = FindTool(tool.name);
      if (!path) return Frames();
      found_tool_ = true;
      if (IsOutOfTime() || !context_->tool_slots.try_acquire_until(look_->tools_end)) {
        throw std::runtime_error(fmt::format("no time was left for {}", tool.name));
      }
      const auto release = [](LookContext* context) { context->tool_slots.release(); };
      const std::unique_ptr<LookContext, decltype(release)> slot(context_, release);
      return RunStackTool(tool, *path, pid_, context_->environment, [&] { return IsOutOfTime(); });
    });
  }

  [[nodiscard]] std::optional<std::filesystem::path> FindTool(std::string_view name) const {
    if (auto path = FindOnPath(name, Lookup(context_->environment, "PATH").value_or(""))) {
      return path;
    }
    if (name != kPySpy.name) return std::nullopt;
    // pip puts it beside the interpreter, in an environment that need not be activated.
    const std::string command = ReadProc(pid_, "cmdline");
    const std::filesystem::path python = command.substr(0, command.find('\0'));
    return python.is_absolute() ? FindOnPath(name, python.parent_path().native()) : std::nullopt;
  }

  [[nodiscard]] bool IsOutOfTime() const {
    return context_->is_cancelled || Clock::now() > look_->tools_end;
  }

  const Look* look_;
  LookContext* context_;
  pid_t pid_;
  Stack stack_;
  std::vector<std::string> problems_;
  bool found_tool_ = false;
};

}  // namespace

v1::RankStack LookAt(const Look& look, LookContext& context) {
  return Examination(look, context).Run();
}

}  // namespace dslaunch
