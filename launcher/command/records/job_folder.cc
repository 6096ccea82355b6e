#include "launcher/command/records/job_folder.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <ctime>
#include <span>
#include <system_error>

#include "launcher/base/errors.h"
#include "launcher/base/fd.h"
#include "launcher/base/system.h"
#include "launcher/base/system_files.h"
#include "launcher/coordinator/output/safe_text.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;

fs::path HomeOf(const Environment& environment) {
  // sudo may keep the caller's HOME, where folders made by root would lock the caller out.
  const bool is_sudo = Lookup(environment, "SUDO_UID").value_or("0") != "0" && ::geteuid() == 0;
  if (const auto home = Lookup(environment, "HOME"); home && !is_sudo) return *home;
  return AccountHome();
}

void MakePrivateFolder(const fs::path& folder, int most_parents) {
  if (::mkdir(folder.c_str(), S_IRWXU) == 0 || errno == EEXIST) return;
  if (errno != ENOENT || most_parents == 0) ThrowErrno("cannot create " + folder.native());
  MakePrivateFolder(folder.parent_path(), most_parents - 1);
  MakePrivateFolder(folder, 0);
}

}  // namespace

bool IsJobId(std::string_view name) {
  constexpr std::string_view kShape = "xxxxxxxx-xxxxxx-xxxxxx";
  return std::ranges::equal(name, kShape, [](unsigned char letter, char wanted) {
    return wanted == '-' ? letter == '-' : std::isxdigit(letter) != 0;
  });
}

std::string MakeJobId() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  return fmt::format("{:%Y%m%d-%H%M%S}-{}", local, RandomHex(6));
}

fs::path JobsRoot(const Environment& environment) {
  if (const auto chosen = Lookup(environment, "DSLAUNCH_JOBS_DIR")) return *chosen;
  const fs::path state = Lookup(environment, "XDG_STATE_HOME").value_or("");
  if (state.is_absolute()) return state / "dslaunch/jobs";
  const fs::path home = HomeOf(environment);
  return home.empty() ? home : home / ".local/state/dslaunch/jobs";
}

void MakeJobFolder(const fs::path& folder) {
  // As far up as ~/.local: a home that does not exist is not ours to make.
  MakePrivateFolder(folder, /*most_parents=*/4);
}

std::vector<fs::path> ListJobFolders(const fs::path& root) {
  std::vector<fs::path> folders = ListFolder(root);
  std::erase_if(folders, [](const fs::path& path) { return !IsJobId(path.filename().native()); });
  std::ranges::sort(folders, {}, &fs::path::native);
  return folders;
}

bool IsOurFolder(const fs::path& folder) {
  struct stat status{};
  return ::lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == ::geteuid();
}

fs::path FindJobFolder(const fs::path& root, std::string_view part) {
  std::vector<std::string> ids;
  for (const fs::path& folder : ListJobFolders(root)) {
    const std::string id = folder.filename();
    if (id.find(part) != std::string::npos && IsOurFolder(folder)) ids.push_back(id);
  }
  if (ids.size() == 1) return root / ids.front();
  const std::string shown = Printable(Clip(part, 64));
  if (ids.empty()) {
    throw UsageError(fmt::format(R"(no job of yours in {} matches "{}"; `dslaunch ps` lists them)",
                                 root.native(), shown));
  }
  const auto newest = std::span(ids).last(std::min<std::size_t>(ids.size(), 3));
  throw UsageError(fmt::format(R"("{}" matches {} jobs, such as {}; give more of the id)", shown,
                               ids.size(), fmt::join(newest, ", ")));
}

void ReplacePrivateFile(const fs::path& path, std::string_view bytes) {
  // Processes on two machines may be at it at once.
  const fs::path draft = fmt::format("{}.{}.new", path.native(), RandomHex(8));
  UniqueFd file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!file) ThrowErrno("cannot create " + draft.native());
  int error = WriteAll(file.Get(), bytes);
  if (::close(file.Release()) != 0 && error == 0) error = errno;  // NFS reports a full disk here.
  if (error == 0 && ::rename(draft.c_str(), path.c_str()) != 0) error = errno;
  if (error != 0) {
    ::unlink(draft.c_str());
    throw std::system_error(error, std::generic_category(), "cannot write " + draft.native());
  }
}

void WriteRecord(const fs::path& folder, v1::JobRecord record) {
  record.set_format(kRecordFormat);
  record.set_written_at_unix_ms(UnixMicroseconds() / 1000);
  ReplacePrivateFile(folder / "record", record.SerializeAsString());
}

std::optional<v1::JobRecord> ReadRecord(const fs::path& folder) {
  const UniqueFd file(::open((folder / "record").c_str(), O_RDONLY | O_CLOEXEC));
  v1::JobRecord record;
  if (!file || !record.ParseFromFileDescriptor(file.Get())) return std::nullopt;
  if (record.format() != kRecordFormat || record.written_at_unix_ms() == 0) return std::nullopt;
  return record;
}

const v1::Machine& ThisMachine() {
  static const v1::Machine machine = [] {
    v1::Machine found;
    found.set_host(HostName());
    found.set_machine_id(ReadSystemFile("/etc/machine-id"));
    found.set_boot_id(ReadSystemFile("/proc/sys/kernel/random/boot_id"));
    return found;
  }();
  return machine;
}

}  // namespace dslaunch
