#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace dslaunch {

/// Owns a file descriptor. Every one that we open is close-on-exec.
class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int fd) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(other.Release()) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    Reset(other.Release());
    return *this;
  }
  UniqueFd(const UniqueFd&) = delete;
  UniqueFd& operator=(const UniqueFd&) = delete;
  ~UniqueFd() { Reset(); }

  [[nodiscard]] int Get() const { return fd_; }
  [[nodiscard]] int Release() { return std::exchange(fd_, -1); }
  void Reset(int fd = -1);
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

struct Pipe {
  UniqueFd read;
  UniqueFd write;
};

[[nodiscard]] Pipe MakePipe();

/// Two connected Unix stream sockets, both blocking.
[[nodiscard]] std::pair<UniqueFd, UniqueFd> MakeSocketPair();

[[nodiscard]] UniqueFd OpenDevNull();

/// A file with no name, open at its start.
[[nodiscard]] UniqueFd MakeMemoryFile(std::string_view bytes = "");

void SetNonBlocking(int fd);

/// One system call. False if it is missing: before Linux 5.9, or where a container forbids it.
bool CloseDescriptorsFrom(unsigned first);

/// For a forked child: lets go of all but stdin, stdout, stderr and `kept`. The child must never
/// destroy the objects that owned them.
void CloseOtherDescriptors(int kept);

/// Writes everything, waiting if it must. Returns 0, or the errno that stopped it: ETIMEDOUT if
/// `fd` has taken nothing for `patience`.
[[nodiscard]] int WriteAll(int fd, std::string_view bytes,
                           std::optional<std::chrono::milliseconds> patience = std::nullopt);

/// Waits for `size` bytes. It returns fewer if the input ends, with errno 0, or fails.
[[nodiscard]] std::string ReadUpTo(int fd, std::size_t size);

using ReadBuffer = std::array<char, 65'536>;

/// One read. Nothing at the end of the stream, and an empty view if no bytes have come yet.
[[nodiscard]] std::optional<std::string_view> ReadSome(int fd, ReadBuffer& buffer);

/// Whether the process at the other end of a Unix socket runs as our user.
[[nodiscard]] bool PeerIsOurUser(int socket);

}  // namespace dslaunch
