#include "launcher/wire/tunnel/ticket.h"

#include <fmt/format.h>
#include <unistd.h>

#include <stdexcept>

#include "launcher/base/fd.h"
#include "launcher/base/text.h"

namespace dslaunch {
namespace {

constexpr std::string_view kHeader = "dslaunch-ticket ";
constexpr unsigned kVersion = 1;
constexpr std::size_t kMaxHeaderBytes = 64;

[[noreturn]] void ThrowNotATicket() {
  throw std::runtime_error(
      "stdin holds no ticket; `dslaunch agent` is for ssh, srun and the daemon to run");
}

std::string ReadHeader(int fd) {
  std::string line;
  while (line.size() < kMaxHeaderBytes) {
    const std::string next = ReadUpTo(fd, 1);
    if (next == "\n") return line;
    if (next.empty()) break;
    line += next;
  }
  ThrowNotATicket();
}

}  // namespace

std::string EncodeTicket(const v1::Ticket& ticket) {
  const std::string body = ticket.SerializeAsString();
  return fmt::format("{}{} {}\n{}", kHeader, kVersion, body.size(), body);
}

std::optional<v1::Ticket> ReadTicket(int fd) {
  if (::isatty(fd) == 1) ThrowNotATicket();
  const std::string header = ReadHeader(fd);
  if (header == kIdentifyRequest) return std::nullopt;
  if (!header.starts_with(kHeader)) ThrowNotATicket();

  const std::string_view fields = std::string_view(header).substr(kHeader.size());
  const std::size_t space = fields.find(' ');
  const auto version = ParseNumber<unsigned>(fields.substr(0, space));
  if (!version || space == std::string_view::npos) ThrowNotATicket();
  if (*version != kVersion) {
    throw std::runtime_error(
        fmt::format("the launcher's ticket is version {}, and the node's dslaunch reads version "
                    "{}; install the same release on both",
                    *version, kVersion));
  }
  const auto size = ParseNumber<std::size_t>(fields.substr(space + 1));
  if (!size) ThrowNotATicket();
  if (*size > kMaxTicketBytes) {
    throw std::runtime_error(fmt::format("the ticket has {} bytes, and the limit is {} MiB", *size,
                                         kMaxTicketBytes >> 20));
  }

  const std::string body = ReadUpTo(fd, *size);
  v1::Ticket ticket;
  if (body.size() != *size || !ticket.ParseFromString(body)) {
    throw std::runtime_error("the ticket is damaged or cut short");
  }
  return ticket;
}

}  // namespace dslaunch
