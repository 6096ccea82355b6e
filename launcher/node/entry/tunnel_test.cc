#include "launcher/wire/tunnel/tunnel.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <future>

#include "launcher/base/system.h"
#include "launcher/node/entry/agent_socket.h"
#include "launcher/wire/tls/testing.h"

namespace dslaunch {
namespace {

using testing::ElementsAre;
using TunnelTest = LoopTest;

std::string LineOf(std::string_view words) {
  return std::string(kTunnelMarker) + " " + std::string(words) + "\n";
}

RC_GTEST_PROP(WordReader, FindsItsLinesAmidNoiseHoweverTheStreamIsCut,
              (const std::string& noise, const std::string& rest)) {
  const std::string stream = noise + LineOf("failed no room") + noise + LineOf("ready") + rest;
  const auto step = *rc::gen::inRange<std::size_t>(1, 40);
  WordReader reader;
  std::vector<std::string> heard;
  for (std::size_t start = 0; start < stream.size(); start += step) {
    reader.Feed(std::string_view(stream).substr(start, step));
    while (heard.size() < 2) {
      const auto line = reader.Next();
      if (!line) break;
      heard.push_back(line->word + "/" + line->text);
    }
  }

  RC_ASSERT(heard == (std::vector<std::string>{"failed/no room", "ready/"}));
  RC_ASSERT(reader.TakeRest() == rest);
}

TEST(WordReader, EndlessLineIsNotKept) {
  WordReader reader;
  reader.Feed(std::string(kTunnelMarker) + std::string(WordReader::kMaxLineBytes, 'x'));

  EXPECT_FALSE(reader.Next());
  EXPECT_EQ(reader.TakeRest(), "");
}

TEST_F(TunnelTest, RelaysAfterReadyAndKeepsALocalCloseFromTheNode) {
  auto [to_node, node_stdin] = MakeSocketPair();
  auto [from_node, node_stdout] = MakeSocketPair();
  UniqueFd local;
  Tunnel tunnel(io, std::move(to_node), std::move(from_node),
                {.on_ready = [&](UniqueFd fd) { local = std::move(fd); }});
  tunnel.Send("ticket;");
  Send(node_stdout.Get(), "Welcome!" + LineOf("ready") + "hello");
  RunUntil([&] { return static_cast<bool>(local); });
  EXPECT_EQ(Receive(local.Get(), 5), "hello");

  Send(local.Get(), "last words");
  local.Reset();
  EXPECT_EQ(Receive(node_stdin.Get(), 17), "ticket;last words");
  io.poll();
  char byte = 0;
  EXPECT_EQ(::recv(node_stdin.Get(), &byte, 1, MSG_DONTWAIT), -1);

  tunnel.HangUpWhenUnused();
  EXPECT_EQ(Receive(node_stdin.Get()), "");
}

TEST_F(TunnelTest, AgentHeedsOnlyTheLatestSession) {
  const std::string name = "dslaunch-test-" + RandomHex(16);
  std::unique_ptr<Route> route = MakeTunnelRoute(io, name);
  std::vector<std::string> events;
  route->Start({.on_connection = [&](UniqueFd) { events.emplace_back("connection"); },
                .on_failure = [&](std::string reason) { events.push_back(std::move(reason)); }});
  const auto call = [&](AgentCall what, std::uint32_t serial) {
    auto answer = std::async(std::launch::async, CallAgent, name, what, serial);
    RunUntil([&] { return answer.wait_for(Duration()) == std::future_status::ready; });
    return static_cast<bool>(answer.get());
  };

  call(AgentCall::kConnect, 3);
  call(AgentCall::kConnect, 2);
  call(AgentCall::kLauncherGone, 2);
  EXPECT_TRUE(call(AgentCall::kProbe, 4));
  call(AgentCall::kLauncherGone, 3);
  EXPECT_THAT(events, ElementsAre("connection", "the launcher has exited"));

  route.reset();
  EXPECT_FALSE(call(AgentCall::kProbe, 4));
}

}  // namespace
}  // namespace dslaunch
