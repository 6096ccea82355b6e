#include "launcher/node/torch_store/admission.h"

#include <fmt/format.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <sstream>
#include <utility>

#include "launcher/base/fd.h"
#include "launcher/base/proc.h"
#include "launcher/base/process_stat.h"
#include "launcher/wire/tls/address.h"
#include "launcher/wire/tls/interfaces.h"

namespace dslaunch::torch_store {
namespace {

void CopyHost(const SocketAddress& address, void* into) {
  if (address.Family() == AF_INET) {
    std::memcpy(into, &reinterpret_cast<const sockaddr_in*>(address.Get())->sin_addr,
                sizeof(in_addr));
  } else {
    std::memcpy(into, &reinterpret_cast<const sockaddr_in6*>(address.Get())->sin6_addr,
                sizeof(in6_addr));
  }
}

/// The socket at a connection's other end, if that is on this network stack. See sock_diag(7).
std::optional<inet_diag_msg> FindOtherEnd(const SocketAddress& local, const SocketAddress& peer) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{.header = {.nlmsg_len = sizeof(nlmsghdr) + sizeof(inet_diag_req_v2),
                       .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                       .nlmsg_flags = NLM_F_REQUEST},
            .body = {.sdiag_family = static_cast<std::uint8_t>(peer.Family()),
                     .sdiag_protocol = IPPROTO_TCP,
                     .id = {.idiag_sport = htons(peer.Port()),
                            .idiag_dport = htons(local.Port()),
                            .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  CopyHost(peer, &request.body.id.idiag_src);
  CopyHost(local, &request.body.id.idiag_dst);
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  const UniqueFd kernel(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  // Failing a connection, the kernel names whatever listens on a port of that number.
  if (::send(kernel.Get(), &request, sizeof request, 0) < 0 ||
      ::recv(kernel.Get(), &reply, sizeof reply, MSG_DONTWAIT) < 0 ||
      reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || reply.body.idiag_state == TCP_LISTEN) {
    return std::nullopt;
  }
  return reply.body;
}

bool HasSentAnything(int socket) {
  char byte = 0;
  return ::recv(socket, &byte, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
}

}  // namespace

Admission::Admission(Addresses nodes) : nodes_(std::move(nodes)), users_{::geteuid(), 0} {}

std::optional<std::string> Admission::Objection(int socket) {
  const SocketAddress peer = SocketAddress::PeerOf(socket);
  const auto other_end = FindOtherEnd(SocketAddress::LocalOf(socket), peer);
  // A socket that has been closed or reset has no owner, and would pass for root's or a node's.
  if ((other_end && other_end->idiag_inode == 0) ||
      SocketAddress::PeerOf(socket).Family() == AF_UNSPEC) {
    return HasSentAnything(socket) ? "it hung up before its user could be checked" : "";
  }
  if (other_end) {
    if (IsJobsUser(other_end->idiag_uid)) return std::nullopt;
    return fmt::format("it is of user {}, who runs nothing in this job", other_end->idiag_uid);
  }
  const std::string host = peer.Host();
  if (!nodes_ || nodes_->contains(host) || IsThisMachine(host)) return std::nullopt;
  return "that is none of the job's nodes";
}

// A rank may have changed its user.
bool Admission::IsJobsUser(uid_t user) {
  if (users_.contains(user)) return true;
  for (const pid_t pid : ListDescendants(::getpid())) {
    std::istringstream users{std::string(ValueAfter(ReadProc(pid, "status"), "Uid:"))};
    for (uid_t one = 0; users >> one;) users_.insert(one);
  }
  return users_.contains(user);
}

}  // namespace dslaunch::torch_store
