#include "launcher/node/agent/restart/launched_program.h"

#include <absl/strings/escaping.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/evp.h>
#include <sys/stat.h>

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>

#include "launcher/base/errors.h"
#include "launcher/base/fd.h"
#include "launcher/base/program_output.h"
#include "launcher/base/system.h"
#include "launcher/base/system_files.h"
#include "launcher/base/text.h"
#include "launcher/model/placement/rank_setup.h"

namespace dslaunch {
namespace {

std::string StampOf(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return "";
  return fmt::format("{} {} {} {}", status.st_ino, status.st_size, status.st_ctim.tv_sec,
                     status.st_ctim.tv_nsec);
}

std::string CommitHere(const Environment& environment) {
  const std::string output = OutputOf({"git", "rev-parse", "HEAD"}, environment).value_or("");
  const std::string_view commit = Trim(output);
  return commit.find_first_not_of("0123456789abcdef") == std::string::npos ? std::string(commit)
                                                                           : "";
}

/// The system's own programs may be upgraded under a job.
bool IsUsersProgram(const std::string& path) {
  return !path.starts_with("/usr/") && !path.starts_with("/bin/") && !path.starts_with("/sbin/");
}

/// As in python3.13t.
bool IsNamedPython(const std::filesystem::path& path) {
  constexpr std::string_view kStem = "python";
  const std::string name = path.filename();
  return name.starts_with(kStem) &&
         name.find_first_not_of("0123456789.dt", kStem.size()) == std::string::npos;
}

bool IsBinary(const std::filesystem::path& path) {
  constexpr std::string_view kMagic = "\177ELF";
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file && ReadUpTo(file.Get(), kMagic.size()) == kMagic;
}

/// The words after a Python script are its own, and may name what it writes.
std::vector<std::string> ScriptsOf(const v1::Program& program) {
  if (KindOf(program) == v1::Program::PYTHON_SCRIPT) return {program.name()};
  std::vector<std::string> scripts;
  if (KindOf(program) == v1::Program::PYTHON_MODULE) return scripts;
  for (const std::string& word : program.arguments()) {
    if (word == "-m") break;
    if (word.ends_with(".sh") || word.ends_with(".bash")) scripts.push_back(word);
    if (!word.ends_with(".py")) continue;
    // In `bash run.sh config.py` it is a setting.
    if (scripts.empty()) scripts.push_back(word);
    break;
  }
  return scripts;
}

}  // namespace

std::string Sha256Of(const std::filesystem::path& path) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(),
                                                                     EVP_MD_CTX_free);
  EVP_DigestInit(hash.get(), EVP_sha256());
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  ReadBuffer buffer;
  while (const auto bytes = file ? ReadSome(file.Get(), buffer) : std::nullopt) {
    EVP_DigestUpdate(hash.get(), bytes->data(), bytes->size());
  }
  std::array<char, 32> digest{};
  EVP_DigestFinal(hash.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return absl::BytesToHexString({digest.data(), digest.size()});
}

bool HasChangedSince(const std::string& path, std::int64_t unix_us) {
  struct stat status{};
  return ::stat(path.c_str(), &status) != 0 ||
         (status.st_ctim.tv_sec * 1'000'000) + (status.st_ctim.tv_nsec / 1000) > unix_us;
}

std::string ContentOf(const std::filesystem::path& path) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file ? ReadFromStart(file.Get()) : "";
}

LaunchedProgram::LaunchedProgram(const v1::NodeSetup& setup, const NodePlan& plan)
    : launched_at_us_(UnixMicroseconds()) {
  std::error_code ignored;
  record_.set_directory(std::filesystem::current_path(ignored).string());
  record_.set_commit(CommitHere(plan.BaseEnvironment()));
  const std::filesystem::path executable = plan.Executable();
  const v1::Program::Kind kind = KindOf(setup.program());
  is_meant_as_python_ = kind != v1::Program::EXECUTABLE || IsNamedPython(executable);
  is_binary_ = IsBinary(executable);

  std::vector<std::string> paths = ScriptsOf(setup.program());
  if (kind == v1::Program::EXECUTABLE && !IsPython() && IsUsersProgram(executable)) {
    paths.push_back(executable);
  }
  for (const std::string& path : paths) {
    if (!std::filesystem::is_regular_file(path, ignored)) continue;
    v1::LaunchedCode::File& file = *record_.add_files();
    file.set_path(std::filesystem::absolute(path, ignored).lexically_normal().string());
    stamps_.push_back(StampOf(file.path()));
    file.set_sha256(Sha256Of(file.path()));
  }
}

void LaunchedProgram::Adopt(const v1::RestartKit& kit) {
  if (kit.program().files_size() != record_.files_size()) return;
  for (int index = 0; index < record_.files_size(); ++index) {
    const v1::LaunchedCode::File& launched = kit.program().files(index);
    v1::LaunchedCode::File& own = *record_.mutable_files(index);
    if (own.path() != launched.path() || !HasChangedSince(own.path(), kit.launched_at_unix_us())) {
      continue;
    }
    if (own.sha256() != launched.sha256()) stamps_[static_cast<std::size_t>(index)] = "outdated";
    own.set_sha256(launched.sha256());
  }
}

void LaunchedProgram::RequireUnchanged(const std::filesystem::path& copies) const {
  for (std::size_t index = 0; index < stamps_.size(); ++index) {
    const v1::LaunchedCode::File& file = record_.files(static_cast<int>(index));
    if (StampOf(file.path()) == stamps_[index]) continue;
    if (std::error_code ignored; std::filesystem::exists(copies.string() + file.path(), ignored)) {
      continue;
    }
    if (Sha256Of(file.path()) == file.sha256()) continue;
    throw NodeProblem(exit_status::kLauncher,
                      fmt::format("{} has changed since the launch, so it is not run again; with "
                                  "--restart-edited a restart runs what is there",
                                  ShellQuote(file.path())));
  }
}

}  // namespace dslaunch
