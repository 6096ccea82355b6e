#include "launcher/coordinator/output/report_files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <exception>
#include <map>
#include <optional>
#include <system_error>
#include <thread>
#include <tuple>

#include "launcher/base/errors.h"
#include "launcher/base/fd.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr int kMaxLinks = 40;
constexpr auto kFifoPatience = 10s;

/// What a report's path stands for.
struct Target {
  fs::path path;                  ///< With links followed, so that they are kept.
  std::optional<int> descriptor;  ///< Set if it is one of ours, as /dev/stdout is.
  mode_t type = 0;                ///< 0 if there is nothing yet.

  [[nodiscard]] bool IsFile() const { return !descriptor && (type == 0 || type == S_IFREG); }
  [[nodiscard]] bool IsStream() const {
    return descriptor == STDOUT_FILENO || descriptor == STDERR_FILENO;
  }
};

struct Request {
  fs::path path;
  std::string (*format)(const v1::Report&);
};

/// The JSON report comes last, so that whoever waits for it finds both.
std::vector<Request> Requests(const OutputOptions& options) {
  std::vector<Request> requests = {{options.junit_file, FormatJunitReport},
                                   {options.report_file, FormatJsonReport}};
  std::erase_if(requests, [](const Request& request) { return request.path.empty(); });
  return requests;
}

Target Resolve(const fs::path& path) {
  Target target{.path = path};
  std::error_code error;
  for (int links = 0; links < kMaxLinks; ++links) {
    if (equivalent(target.path.parent_path(), "/proc/self/fd", error)) {
      target.descriptor = ParseNumber<int>(target.path.filename().string());
      break;
    }
    const fs::path next = read_symlink(target.path, error);
    if (error) break;
    target.path = target.path.parent_path() / next;
  }
  struct stat named{};
  if (::stat(path.c_str(), &named) != 0) return target;
  target.type = named.st_mode & S_IFMT;
  // Replacing the file that stdout was sent to would lose the job's output.
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat ours{};
    if (!target.descriptor && ::fstat(fd, &ours) == 0 && ours.st_dev == named.st_dev &&
        ours.st_ino == named.st_ino) {
      target.descriptor = fd;
    }
  }
  return target;
}

fs::path FolderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

int ErrorOf(int result) { return result < 0 ? errno : 0; }

/// Who could use a file that a report replaces.
struct Access {
  uid_t owner;
  gid_t group;
  mode_t mode;
};

/// That of the file at `path`, or else of the last one seen there: a stale report is removed long
/// before its successor is written.
std::optional<Access> LatestAccess(const fs::path& path) {
  static std::map<fs::path, std::optional<Access>> seen;
  if (struct stat file{}; ::stat(path.c_str(), &file) == 0) {
    seen[path] = Access{file.st_uid, file.st_gid, file.st_mode & ACCESSPERMS};
  }
  return seen[path];
}

/// As far as we may: only root gives a file away, and some file systems have no modes.
void Grant(int fd, const Access& access) {
  if (::fchown(fd, access.owner, access.group) != 0) {
    std::ignore = ::fchown(fd, static_cast<uid_t>(-1), access.group);
  }
  ::fchmod(fd, access.mode);
}

// The functions below return 0 or an errno.

int Clear(const Target& target) {
  if (target.descriptor) {
    const int flags = ::fcntl(*target.descriptor, F_GETFL);
    return flags < 0 || (flags & O_ACCMODE) == O_RDONLY ? EBADF : 0;
  }
  if (target.type == S_IFDIR || !target.path.has_filename()) return EISDIR;
  if (!target.IsFile()) return ErrorOf(::access(target.path.c_str(), W_OK));
  LatestAccess(target.path);
  if (target.type == S_IFREG && ::unlink(target.path.c_str()) != 0) {
    // A file mounted into a container, or in a folder that is not ours, can only be emptied.
    return ErrorOf(::truncate(target.path.c_str(), 0));
  }
  if (::access(target.path.c_str(), F_OK) != 0 && errno != ENOENT) return errno;
  std::error_code error;
  create_directories(FolderOf(target.path), error);
  return error ? error.value() : ErrorOf(::access(FolderOf(target.path).c_str(), W_OK | X_OK));
}

int WriteInPlace(const Target& target, std::string_view text) {
  // A blocking open would wait for ever on a FIFO that nobody reads.
  const auto deadline = Clock::now() + kFifoPatience;
  while (true) {
    const UniqueFd fd(
        ::open(target.path.c_str(), O_WRONLY | O_TRUNC | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
    if (fd) return WriteAll(fd.Get(), text, kFifoPatience);
    if (errno != ENXIO || target.type != S_IFIFO || Clock::now() > deadline) return errno;
    std::this_thread::sleep_for(20ms);
  }
}

int Replace(const fs::path& path, std::string_view text) {
  std::error_code ignored;
  create_directories(FolderOf(path), ignored);  // The job may have removed it.
  const fs::path draft = FolderOf(path) / (".dslaunch-" + RandomHex(12));
  const std::optional<Access> access = LatestAccess(path);
  const UniqueFd fd(
      ::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, access ? 0600 : 0666));
  if (!fd) return errno;
  if (access) Grant(fd.Get(), *access);
  int error = WriteAll(fd.Get(), text);
  if (error == 0 && ::fsync(fd.Get()) != 0 && errno != EINVAL) error = errno;
  if (error == 0) error = ErrorOf(::rename(draft.c_str(), path.c_str()));
  if (error != 0) ::unlink(draft.c_str());
  return error;
}

int Write(const Target& target, std::string_view text) {
  if (target.descriptor) return WriteAll(*target.descriptor, text, kFifoPatience);
  if (!target.IsFile()) return WriteInPlace(target, text);
  const int error = Replace(target.path, text);
  const bool is_fixed = error == EBUSY || error == EACCES || error == EPERM || error == EROFS;
  return is_fixed && target.type == S_IFREG ? WriteInPlace(target, text) : error;
}

bool NameOneFile(const fs::path& first, const fs::path& second) {
  if (first.empty() || second.empty() || !Resolve(first).IsFile()) return false;
  std::error_code error;
  const auto full = [&](const fs::path& path) {
    return weakly_canonical(absolute(Resolve(path).path, error), error);
  };
  return full(first) == full(second) && !error;
}

}  // namespace

void ClearReportFiles(const OutputOptions& options) {
  std::string problem;
  for (const auto& [flag, path] :
       {std::pair{"--report", options.report_file}, {"--junit", options.junit_file}}) {
    const int error = path.empty() ? 0 : Clear(Resolve(path));
    if (error == 0 || !problem.empty()) continue;
    problem = fmt::format("{} {}: {}; name a file that you can write", flag, path.string(),
                          ErrnoText(error));
  }
  if (!problem.empty()) throw UsageError(problem);
  if (NameOneFile(options.report_file, options.junit_file)) {
    throw UsageError(fmt::format("--report and --junit both name {}; give each its own file",
                                 options.report_file.string()));
  }
}

void WriteReportFiles(const OutputOptions& options, const v1::Report& report,
                      std::set<fs::path>& given_up) {
  std::optional<std::system_error> failure;
  for (const auto& [path, format] : Requests(options)) {
    const Target target = Resolve(path);
    if (target.IsStream() || given_up.contains(path)) continue;
    if (const int error = Write(target, format(report))) {
      if (error == ETIMEDOUT) given_up.insert(path);
      failure.emplace(error, std::generic_category(), "cannot write " + path.string());
    }
  }
  if (failure) throw std::system_error(*failure);
}

void WriteLikeReport(const fs::path& path, std::string_view text) {
  if (const int error = Write(Resolve(path), text)) {
    throw std::system_error(error, std::generic_category(), "cannot write " + path.string());
  }
}

std::vector<StreamedReport> StreamedReports(const OutputOptions& options,
                                            const v1::Report& report) {
  std::vector<StreamedReport> reports;
  for (const auto& [path, format] : Requests(options)) {
    if (const Target target = Resolve(path); target.IsStream()) {
      const Stream stream = target.descriptor == STDOUT_FILENO ? Stream::kStdout : Stream::kStderr;
      reports.push_back({.stream = stream, .text = format(report)});
    }
  }
  return reports;
}

}  // namespace dslaunch
