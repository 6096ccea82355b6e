#include <fmt/format.h>

#include <stdexcept>
#include <utility>

#include "launcher/coordinator/reach/ssh_command.h"
#include "launcher/coordinator/tree/parenting.h"
#include "launcher/model/description/job_description.h"
#include "launcher/wire/tls/interfaces.h"
#include "launcher/wire/tls/listener.h"

namespace dslaunch {
namespace {

/// Lets in the agents that the coordinator sends on to us.
class Door final : public Reach {
 public:
  Door(boost::asio::io_context& io, const v1::BranchSetup::Door& setup,
       v1::FromParent::Serving& serving)
      : listener_(io,
                  {.address = setup.address(), .credential = Credential::Parse(setup.credential())},
                  [this](Connection child) { events_.on_connection(std::move(child.socket)); }) {
    const std::vector<std::string> hosts = setup.address().empty()
                                               ? AddressesForPeers(setup.interface())
                                               : std::vector{setup.address()};
    serving.mutable_hosts()->Assign(hosts.begin(), hosts.end());
    serving.set_port(listener_.Port());
  }

  void Start(Events events) override { events_ = std::move(events); }
  [[nodiscard]] std::string DescribeWait(NodeId /*node*/) const override { return {}; }
  void Close(std::function<void()> done) override { done(); }

 private:
  Events events_;
  Listener listener_;
};

}  // namespace

std::unique_ptr<Reach> ReachRealChildren(const ReachContext& context, const v1::BranchSetup& setup,
                                         v1::FromParent::Serving& serving) {
  if (setup.has_door()) return std::make_unique<Door>(*context.io, setup.door(), serving);
  if (setup.has_daemons()) {
    return ReachByDaemons(context, Credential::Parse(setup.daemons().credential()));
  }
  const v1::BranchSetup::Ssh& ssh = setup.ssh();
  const std::string here = SshDestination({.name = ssh.sample_host(), .user = ssh.sample_user()},
                                          context.job->launcher_args);
  if (here != ssh.sample_destination()) {
    throw std::runtime_error(fmt::format("its ssh takes {} for {}, not {}", ssh.sample_host(), here,
                                         ssh.sample_destination()));
  }
  return ReachBySsh(context);
}

}  // namespace dslaunch
