#include "launcher/node/inspect/tcp_traffic.h"

#include <fmt/format.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

#include "launcher/base/fd.h"
#include "launcher/base/proc.h"
#include "launcher/base/process_stat.h"
#include "launcher/base/text.h"

// The messages are those of sock_diag(7).
namespace dslaunch {
namespace {

using TrafficBySocket = std::unordered_map<std::uint64_t, TcpTraffic>;

/// Takes `size` bytes and their padding off the front.
std::string_view TakeRecord(std::string_view& bytes, std::size_t size) {
  const std::string_view record = bytes.substr(0, size);
  bytes.remove_prefix(std::min(bytes.size(), (size + 3) / 4 * 4));
  return record;
}

/// What an older kernel leaves out stays zero.
template <typename Struct>
Struct StructAt(std::string_view bytes) {
  Struct value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

void AddConnection(std::string_view body, TrafficBySocket& traffic) {
  const auto socket = StructAt<inet_diag_msg>(TakeRecord(body, sizeof(inet_diag_msg)));
  TcpTraffic& connection = traffic[socket.idiag_inode];
  connection.has_unsent = socket.idiag_wqueue > 0;
  for (nlattr header{}; (header = StructAt<nlattr>(body)).nla_len >= sizeof header;) {
    const std::string_view attribute = TakeRecord(body, header.nla_len);
    if (header.nla_type != INET_DIAG_INFO) continue;
    const auto info = StructAt<tcp_info>(attribute.substr(sizeof header));
    connection.moved_bytes = info.tcpi_bytes_acked + info.tcpi_bytes_received;
  }
}

void AddFamily(std::uint8_t family, TrafficBySocket& traffic) {
  constexpr unsigned kEstablished = 1;
  const struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{.header = {.nlmsg_len = sizeof(nlmsghdr) + sizeof(inet_diag_req_v2),
                       .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                       .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP},
            .body = {.sdiag_family = family,
                     .sdiag_protocol = IPPROTO_TCP,
                     .idiag_ext = 1U << (INET_DIAG_INFO - 1U),
                     .idiag_states = 1U << kEstablished}};
  const UniqueFd kernel(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (!kernel || ::send(kernel.Get(), &request, sizeof request, 0) < 0) return;
  std::string buffer(32U << 10U, '\0');
  // Each read makes the kernel prepare the next, so there is nothing to wait for.
  for (ssize_t got = 0;
       (got = ::recv(kernel.Get(), buffer.data(), buffer.size(), MSG_DONTWAIT)) > 0;) {
    std::string_view rest(buffer.data(), static_cast<std::size_t>(got));
    for (nlmsghdr header{}; (header = StructAt<nlmsghdr>(rest)).nlmsg_len >= sizeof header;) {
      if (header.nlmsg_type != SOCK_DIAG_BY_FAMILY) return;
      AddConnection(TakeRecord(rest, header.nlmsg_len).substr(sizeof header), traffic);
    }
  }
}

}  // namespace

std::unordered_map<std::uint64_t, TcpTraffic> ReadTcpTraffic() {
  TrafficBySocket traffic;
  AddFamily(AF_INET, traffic);
  AddFamily(AF_INET6, traffic);
  return traffic;
}

std::vector<std::uint64_t> SocketsOf(pid_t pid) {
  constexpr std::string_view kPrefix = "socket:[";
  std::vector<std::uint64_t> inodes;
  for (const int fd : ListIds(fmt::format("/proc/{}/fd", pid))) {
    const std::string link = ReadProcLink(pid, fmt::format("fd/{}", fd));
    if (!link.starts_with(kPrefix)) continue;
    const std::string inode = link.substr(kPrefix.size(), link.size() - kPrefix.size() - 1);
    inodes.push_back(ParseNumber<std::uint64_t>(inode).value_or(0));
  }
  return inodes;
}

}  // namespace dslaunch
