#include "launcher/coordinator/rendezvous.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace dslaunch {
namespace {

/// Rank 0's node has addresses "docker0", "eth0" and "ib0", each on the interface of that name.
class RendezvousTest : public testing::Test {
 protected:
  void Search(const std::map<NodeId, std::vector<std::string>>& reached) {
    RendezvousSearch search(options, {.send = [](NodeId, const v1::FromCoordinator&) {},
                                      .on_found = [&](Rendezvous r) { found = std::move(r); },
                                      .on_failed = [&](auto f) { faults = std::move(f); }});
    v1::Listening listening;
    listening.set_master_port(20001);
    for (const char* name : {"docker0", "eth0", "ib0"}) {
      v1::Address& address = *listening.add_addresses();
      address.set_ip(name);
      address.set_interface(name);
    }
    search.OnListening(0, listening);
    for (const auto& [node, hosts] : reached) {
      v1::Probed probed;
      probed.add_own_ips("ip of " + std::to_string(node));
      v1::Probed::Result& result = *probed.add_results();
      for (const std::string& host : hosts) {
        v1::Probed::Path& path = *result.add_paths();
        path.set_host(host);
        path.set_remote_ip(host);
        path.set_local_interface("to " + host);
      }
      search.OnProbed(node, probed);
    }
  }

  RendezvousSearch::Options options{
      .members = {{.node = 0, .host = "a"}, {.node = 1}, {.node = 2}}};
  Rendezvous found;
  std::map<NodeId, NodeFault> faults;
};

TEST_F(RendezvousTest, TheNetworkThatAllShareIsChosen) {
  Search({{1, {"eth0", "ib0"}}, {2, {"ib0"}}});
  EXPECT_EQ(found.master_port, 20001);
  EXPECT_EQ(found.views.at(0).interface, "ib0");
  EXPECT_EQ(found.views.at(1).master_address, "ib0");
  EXPECT_EQ(found.views.at(1).interface, "to ib0");
  EXPECT_THAT(found.store_clients.ips(), testing::ElementsAre("ip of 1", "ip of 2"));
  EXPECT_FALSE(found.store_clients.anywhere());
}

TEST_F(RendezvousTest, AnAddressInTheHostfileIsPreferred) {
  options.members[0].host = "ib0";
  Search({{1, {"eth0", "ib0"}}, {2, {"eth0", "ib0"}}});
  EXPECT_EQ(found.views.at(2).master_address, "ib0");
}

TEST_F(RendezvousTest, ANodeThatReachesNothingIsNamed) {
  Search({{1, {"eth0"}}, {2, {}}});
  ASSERT_EQ(faults.size(), 1);
  EXPECT_THAT(faults.at(2).reason, testing::HasSubstr("cannot reach a, where rank 0 runs"));
}

TEST_F(RendezvousTest, TheUsersAddressStandsEvenIfNoProbeGetsThrough) {
  options.master_address = "head";
  Search({{1, {}}, {2, {}}});
  EXPECT_EQ(found.views.at(0).master_address, "head");
  EXPECT_EQ(found.views.at(2).master_address, "head");
  EXPECT_THAT(found.warning, testing::StartsWith("2 of 3 nodes could not reach"));
  EXPECT_TRUE(found.store_clients.anywhere());
}

}  // namespace
}  // namespace dslaunch
