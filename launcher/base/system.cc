#include "launcher/base/system.h"

#include <absl/strings/str_split.h>
#include <pwd.h>
#include <sys/random.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>

#include "launcher/base/errors.h"

namespace dslaunch {

Environment CurrentEnvironment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != std::string_view::npos) {
      environment.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return environment;
}

std::optional<std::string> Lookup(const Environment& environment, std::string_view name) {
  const auto found = environment.find(name);
  if (found == environment.end() || found->second.empty()) return std::nullopt;
  return found->second;
}

std::string HostName() {
  utsname names{};
  ::uname(&names);
  return static_cast<const char*>(names.nodename);
}

std::string AccountHome() {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> strings{};
  ::getpwuid_r(::geteuid(), &entry, strings.data(), strings.size(), &found);
  return found == nullptr ? "" : found->pw_dir;
}

std::filesystem::path OwnExecutable() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::string PathForOthers(int fd) {
  // /proc may belong to another namespace than our own pid does.
  return (std::filesystem::canonical("/proc/self") / "fd" / std::to_string(fd)).string();
}

std::optional<std::filesystem::path> FindOnPath(std::string_view name, std::string_view path) {
  if (path.empty()) return std::nullopt;
  for (const std::string_view folder : absl::StrSplit(path, ':')) {
    std::filesystem::path candidate = std::filesystem::path(folder.empty() ? "." : folder) / name;
    std::error_code ignored;
    if (is_regular_file(candidate, ignored) && ::access(candidate.c_str(), X_OK) == 0) {
      return candidate;
    }
  }
  return std::nullopt;
}

std::int64_t UnixMicroseconds() {
  const auto since_epoch = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(since_epoch).count();
}

std::string RandomHex(std::size_t digits) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text(digits, '\0');
  if (::getrandom(text.data(), digits, 0) != static_cast<ssize_t>(digits)) {
    ThrowErrno("cannot get random bytes");
  }
  for (char& c : text) c = kDigits[static_cast<unsigned char>(c) % kDigits.size()];
  return text;
}

}  // namespace dslaunch
