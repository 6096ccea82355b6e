#include "launcher/node/agent/plan/program.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/model/placement/rank_setup.h"
#include "launcher/model/placement/source.h"
#include "launcher/node/devices/node_problem.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;

std::string SearchPath(const Environment& environment) {
  return Lookup(environment, "PATH").value_or("/usr/local/bin:/usr/bin:/bin");
}

void AddPathFolders(const Environment& environment, std::vector<fs::path>& folders) {
  const std::string path = SearchPath(environment);
  for (const std::string_view folder : Split(path, ':')) {
    folders.emplace_back(folder.empty() ? "." : folder);
  }
}

std::string WorkingDirectory() {
  std::error_code ignored;
  return fs::current_path(ignored).string();
}

/// Throws unless there is something at `path`.
void RequireFile(const std::string& path, std::string_view what) {
  if (::access(path.c_str(), F_OK) == 0) return;
  const int error = errno;
  const std::string where = path.starts_with('/')
                                ? ""
                                : fmt::format(" from the working directory {}", WorkingDirectory());
  throw NodeProblem(
      error == EACCES ? exit_status::kNotExecutable : exit_status::kNotFound,
      fmt::format("cannot find {} {}{}: {}", what, ShellQuote(path), where, ErrnoText(error)));
}

[[noreturn]] void ThrowNotExecutable(const std::string& path) {
  throw NodeProblem(exit_status::kNotExecutable,
                    fmt::format("{0} is not executable; try chmod +x {0}", ShellQuote(path)));
}

std::string CheckExecutable(const std::string& path, std::string_view what) {
  RequireFile(path, what);
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    throw NodeProblem(exit_status::kNotExecutable,
                      fmt::format("{} is a folder, not a program", ShellQuote(path)));
  }
  if (::access(path.c_str(), X_OK) != 0) ThrowNotExecutable(path);
  return path;
}

/// As in a shell, a file that is not executable matters only if no later one is.
std::optional<std::string> Search(const std::string& name, const std::vector<fs::path>& folders) {
  std::optional<std::string> not_executable;
  for (const fs::path& folder : folders) {
    std::string candidate = (folder / name).string();
    if (std::error_code ignored; !fs::is_regular_file(candidate, ignored)) continue;
    if (::access(candidate.c_str(), X_OK) == 0) return candidate;
    if (!not_executable) not_executable = std::move(candidate);
  }
  if (not_executable) ThrowNotExecutable(*not_executable);
  return std::nullopt;
}

std::string FindPython(const Environment& environment) {
  const std::string name = PythonName(environment);
  if (name.find('/') != std::string::npos) return CheckExecutable(name, "PYTHON_EXEC");
  std::vector<fs::path> folders;
  AddPathFolders(environment, folders);
  if (auto found = Search(name, folders)) return *std::move(found);
  throw NodeProblem(exit_status::kNotFound,
                    fmt::format("cannot find {} on PATH ({}); activate your Python environment, "
                                "or set PYTHON_EXEC to its interpreter",
                                ShellQuote(name), SearchPath(environment)));
}

std::string FindProgram(const std::string& name, const Environment& environment,
                        const std::vector<fs::path>& own_folders) {
  if (name.find('/') != std::string::npos) return CheckExecutable(name, "the program");
  std::vector<fs::path> folders = own_folders;
  AddPathFolders(environment, folders);
  folders.emplace_back(".");
  if (auto found = Search(name, folders)) return *std::move(found);

  const std::vector<std::string> beside(own_folders.begin(), own_folders.end());
  std::error_code ignored;
  const std::string advice = fs::exists(name + ".py", ignored)
                                 ? fmt::format("did you mean {}?", ShellQuote(name + ".py"))
                                 : "give its path, or use --module for a Python module";
  throw NodeProblem(exit_status::kNotFound,
                    fmt::format("cannot find the program {}; {}\n"
                                "  not beside dslaunch:          {}\n"
                                "  not on PATH:                  {}\n"
                                "  not in the working directory: {}",
                                ShellQuote(name), advice, fmt::join(beside, ", "),
                                SearchPath(environment), WorkingDirectory()));
}

}  // namespace

std::string FindExecutable(const v1::Program& program, const Environment& environment,
                           const std::vector<fs::path>& own_folders) {
  const v1::Program::Kind kind = KindOf(program);
  if (kind == v1::Program::EXECUTABLE) return FindProgram(program.name(), environment, own_folders);
  if (kind == v1::Program::PYTHON_SCRIPT) {
    RequireFile(program.name(), "the script");
    if (::access(program.name().c_str(), R_OK) != 0) {
      throw NodeProblem(
          exit_status::kNotExecutable,
          fmt::format("cannot read the script {0}; try chmod +r {0}", ShellQuote(program.name())));
    }
  }
  return FindPython(environment);
}

}  // namespace dslaunch
