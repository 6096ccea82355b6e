#include "launcher/node/agent/knock.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

#include "launcher/base/event_loop.h"

namespace dslaunch {
namespace {

TEST(Knock, OnlyTheWholeSecretGetsAnAddressNoted) {
  EventLoop loop;
  std::vector<std::string> noted;
  const KnockListener listener(loop.Io(), "leftrite", [&](auto& ip) { noted.push_back(ip); });
  const auto is_answered = [&](const std::string& secret, const std::string& host) {
    v1::Probe order;
    order.set_knock_secret(secret);
    order.set_timeout_ms(60'000);
    order.add_targets()->set_port(listener.Port());
    order.mutable_targets(0)->add_hosts(host);
    bool has_path = false;
    const Knocker knocker(loop.Io(), order, [&](const v1::Probed& probed) {
      has_path = !probed.results(0).paths().empty();
      loop.Stop();
    });
    loop.Run();
    return has_path;
  };

  EXPECT_FALSE(is_answered("leftxxxx", "127.0.0.1"));
  EXPECT_FALSE(is_answered("xxxxrite", "127.0.0.1"));
  EXPECT_FALSE(is_answered("leftrite", "no address"));
  EXPECT_THAT(noted, testing::IsEmpty());
  EXPECT_TRUE(is_answered("leftrite", "127.0.0.1"));
  EXPECT_THAT(noted, testing::ElementsAre("127.0.0.1"));
}

}  // namespace
}  // namespace dslaunch
