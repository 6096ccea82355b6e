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

/// A job of 100 nodes that are asked 4 at a time, and answer in turn.
class WavesTest : public testing::Test {
 protected:
  void Search(const std::function<bool(NodeId, const std::string&)>& reaches) {
    RendezvousSearch::Options options{.wave_size = 4};
    for (NodeId node = 0; node < 100; ++node) options.members.push_back({.node = node});
    std::deque<std::pair<NodeId, v1::Probe>> asked;
    const auto send = [&](NodeId node, const v1::FromCoordinator& order) {
      if (order.has_probe()) asked.emplace_back(node, order.probe());
      EXPECT_LE(asked.size(), 4);
    };
    RendezvousSearch search(options, {.send = send,
                                      .on_found = [&](Rendezvous r) { found = std::move(r); },
                                      .on_failed = [&](auto f) { faults = std::move(f); }});
    v1::Listening listening;
    for (const char* name : {"docker0", "eth0", "ib0"}) listening.add_addresses()->set_ip(name);
    search.OnListening(0, listening);
    while (!asked.empty()) {
      const auto [node, order] = asked.front();
      asked.pop_front();
      ++(order.knock_secret().empty() ? probes : knocks);
      v1::Probed probed;
      probed.add_own_ips(std::to_string(node));
      v1::Probed::Result& result = *probed.add_results();
      for (const std::string& host : order.targets(0).hosts()) {
        if (!reaches(node, host)) continue;
        v1::Probed::Path& path = *result.add_paths();
        path.set_host(host);
        path.set_remote_ip(host);
      }
      search.OnProbed(node, probed);
    }
  }

  int probes = 0;
  int knocks = 0;
  Rendezvous found;
  std::map<NodeId, NodeFault> faults;
};

TEST_F(WavesTest, AfterTheFirstWaveEveryNodeOnlyKnocks) {
  Search([](NodeId, const std::string& host) { return host != "docker0"; });
  EXPECT_EQ(probes, 4);
  EXPECT_EQ(knocks, 95);
  EXPECT_EQ(found.views.at(99).master_address, "eth0");
  EXPECT_EQ(found.store_clients.ips_size(), 99);
}

TEST_F(WavesTest, OneLateNodeStillDecidesTheNetworkOfAll) {
  Search([](NodeId node, auto& host) { return host == "ib0" || (host == "eth0" && node != 98); });
  ASSERT_EQ(found.views.size(), 100);
  for (const auto& [node, view] : found.views) EXPECT_EQ(view.master_address, "ib0") << node;
  EXPECT_EQ(found.store_clients.ips_size(), 99);
}

TEST_F(WavesTest, OneLateNodeThatReachesNothingIsNamed) {
  Search([](NodeId node, const std::string&) { return node != 98; });
  EXPECT_THAT(faults, testing::ElementsAre(testing::Key(98)));
  EXPECT_EQ(probes, 5);
}

TEST_F(WavesTest, NoMoreAreAskedIfTheFirstWaveReachesNothing) {
  Search([](NodeId, const std::string&) { return false; });
  EXPECT_EQ(faults.size(), 99);
  EXPECT_EQ(probes + knocks, 4);
}

}  // namespace
}  // namespace dslaunch
