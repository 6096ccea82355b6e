#include "launcher/agent/keeper_client.h"

#include <sys/wait.h>

#include <utility>

#include "launcher/agent/process_tree.h"
#include "launcher/base/text.h"

namespace dslaunch {

KeeperClient::KeeperClient(boost::asio::io_context& io, KeeperProcess process, Events events)
    : pid_(process.pid),
      runtime_folder_(std::move(process.runtime_folder)),
      events_(std::move(events)),
      socket_(io, std::move(process.socket), kMaxKeeperFrameSize,
              {.on_frame =
                   [this](std::string_view body) {
                     internal::FromKeeper news;
                     if (news.ParseFromString(body)) events_.on_news(news);
                   },
               .on_closed = [this] { CleanUp(); }}) {}

void KeeperClient::Spawn(internal::SpawnRanks ranks) {
  internal::ToKeeper order;
  *order.mutable_spawn() = std::move(ranks);
  Send(order);
}

void KeeperClient::Stop(int signal) {
  internal::ToKeeper order;
  order.set_stop_signal(signal);
  Send(order);
}

void KeeperClient::PassSignal(int signal) {
  internal::ToKeeper order;
  order.set_pass_signal(signal);
  Send(order);
}

void KeeperClient::Suspend(bool suspended) {
  internal::ToKeeper order;
  order.set_suspended(suspended);
  Send(order);
}

void KeeperClient::SetLease(std::optional<Clock::time_point> end) {
  internal::ToKeeper order;
  order.set_lease_end_ns(end ? std::chrono::nanoseconds(end->time_since_epoch()).count() : 0);
  Send(order);
}

void KeeperClient::Send(const internal::ToKeeper& order) {
  socket_.Send(FrameSocket::WithSizePrefix(order.SerializeAsString()));
}

void KeeperClient::CleanUp() {
  int status = 0;
  ::waitpid(std::exchange(pid_, 0), &status, 0);
  if (status != 0) {
    KillDescendantsAndWait();
    std::error_code ignored;
    remove_all(runtime_folder_, ignored);
  }
  events_.on_gone(DescribeWaitStatus(status));
}

}  // namespace dslaunch
