#include "launcher/wire/tls/key_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/fd.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/model/placement/text_file.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxKeyFileBytes = 16'384;

fs::path OrDefault(const fs::path& key_file) {
  return key_file.empty() ? DefaultKeyFile(CurrentEnvironment()) : key_file;
}

std::string KeygenCommandFor(const fs::path& key_file) {
  return key_file.empty() ? "dslaunch keygen"
                          : "dslaunch keygen --key-file " + ShellQuote(key_file.string());
}

// Kubernetes and systemd hand a secret over on a read-only memory file system that only its
// consumer sees, with a mode that the consumer cannot change.
bool IsMountedSecret(int fd) {
  struct statfs mount{};
  return ::fstatfs(fd, &mount) == 0 && (mount.f_flags & ST_RDONLY) != 0 &&
         (std::cmp_equal(mount.f_type, TMPFS_MAGIC) || std::cmp_equal(mount.f_type, RAMFS_MAGIC));
}

// Returns an errno. The key appears whole or not at all.
int WriteKey(const fs::path& path, std::string_view text, bool replace) {
  const fs::path draft = path.string() + ".tmp" + RandomHex(8);
  const UniqueFd fd(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!fd) return errno;
  int error = WriteAll(fd.Get(), text);
  if (error == 0 && ::fsync(fd.Get()) != 0) error = errno;
  const auto publish = replace ? ::rename : ::link;
  if (error == 0 && publish(draft.c_str(), path.c_str()) != 0) error = errno;
  ::unlink(draft.c_str());
  return error;
}

}  // namespace

fs::path DefaultKeyFile(const Environment& environment) {
  const auto config = Lookup(environment, "XDG_CONFIG_HOME");
  if (config && config->starts_with('/')) return fs::path(*config) / "dslaunch/key";
  const std::string home = Lookup(environment, "HOME") ? environment.at("HOME") : AccountHome();
  if (home.empty()) throw UsageError("HOME is not set; name the key with --key-file");
  return fs::path(home) / ".config/dslaunch/key";
}

SharedCredential LoadKeyFile(const fs::path& key_file) {
  const std::string path = OrDefault(key_file);
  const UniqueFd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
  if (!fd && errno == ENOENT) {
    throw UsageError(
        fmt::format("there is no key at {}; run `{}` once, and copy that file to every node", path,
                    KeygenCommandFor(key_file)));
  }
  const auto unreadable = [&] {
    return UsageError(fmt::format("cannot read the key {}: {}", path, ErrnoText(errno)));
  };
  struct stat status{};
  if (!fd || ::fstat(fd.Get(), &status) != 0) throw unreadable();
  if (S_ISREG(status.st_mode) && (status.st_mode & 0077) != 0 && !IsMountedSecret(fd.Get())) {
    throw UsageError(
        fmt::format("the key {} is open to other users (mode {:04o}); run `chmod 600 {}`", path,
                    status.st_mode & 07777, ShellQuote(path)));
  }

  const std::string text = ReadUpTo(fd.Get(), kMaxKeyFileBytes + 1);
  if (errno != 0) throw unreadable();
  try {
    if (text.size() > kMaxKeyFileBytes) throw std::invalid_argument("it is over 16 KiB");
    return Credential::Parse(DecodeText(text, path));
  } catch (const std::invalid_argument& error) {
    throw UsageError(fmt::format(
        "{} is not a usable key: {}; use a file that `dslaunch keygen` made", path, error.what()));
  }
}

int RunKeygen(const fs::path& key_file, bool force) {
  const fs::path path = OrDefault(key_file);
  std::error_code ignored;  // Writing the key reports it.
  if (fs::create_directories(path.parent_path(), ignored)) {
    fs::permissions(path.parent_path(), fs::perms::owner_all, ignored);
  }
  if (const fs::file_status status = fs::status(path, ignored);
      exists(status) && !is_regular_file(status)) {
    throw UsageError(fmt::format("cannot write the key {}: it is not a plain file", path.string()));
  }
  const SharedCredential credential = Credential::Generate();
  const int error = WriteKey(path, credential->Serialize(), force);
  if (error == EEXIST) {
    throw UsageError(
        fmt::format("{} already exists; --force replaces it, and every node then needs the new key",
                    path.string()));
  }
  if (error != 0) {
    throw UsageError(fmt::format("cannot write the key {}: {}", path.string(), ErrnoText(error)));
  }
  spdlog::info("wrote the key {} (fingerprint {}); copy it to every node, keeping mode 600",
               path.string(), credential->Fingerprint());
  return 0;
}

}  // namespace dslaunch
