#include "launcher/wire/tls/dialer.h"

#include <gmock/gmock.h>

#include <optional>

#include "launcher/wire/tls/listener.h"
#include "launcher/wire/tls/testing.h"

namespace dslaunch {
namespace {

using testing::HasSubstr;

class DialRouteTest : public LoopTest {
 public:
  DialRouteTest() { Listen(); }

  void Listen() {
    listener.emplace(io, ListenOptions{.address = "127.0.0.1", .port = port, .credential = key},
                     [this](Connection connection) { accepted.push_back(std::move(connection)); });
    port = listener->Port();
  }

  void Start(SharedCredential credential) {
    route = MakeDialRoute(io, {.hosts = {"127.0.0.1"}, .port = port}, std::move(credential));
    route->Start({.on_connection = [this](UniqueFd fd) { dialed.push_back(std::move(fd)); },
                  .on_failure = [this](std::string reason) { failure = std::move(reason); }});
  }

  void AwaitConnections(std::size_t count) {
    RunUntil([&] { return dialed.size() == count && accepted.size() == count; });
  }

  void AwaitRefusal() {
    RunUntil([&] { return route->DescribeWait().ends_with("refuses connections"); });
  }

  SharedCredential key = Credential::Generate();
  std::uint16_t port = 0;
  std::optional<Listener> listener;
  std::unique_ptr<Route> route;
  std::vector<Connection> accepted;
  std::vector<UniqueFd> dialed;
  std::optional<std::string> failure;
};

TEST_F(DialRouteTest, WaitsForACoordinatorThatStartsLater) {
  listener.reset();
  Start(key);
  AwaitRefusal();
  Listen();

  AwaitConnections(1);
  EXPECT_FALSE(failure);
}

TEST_F(DialRouteTest, WrongKeyIsFinal) {
  Start(Credential::Generate());
  RunUntil([&] { return failure.has_value(); });

  EXPECT_THAT(*failure, HasSubstr("has another key"));
}

TEST_F(DialRouteTest, SilentConnectionStaysUsableBesideTheNewOne) {
  Start(key);
  AwaitConnections(1);
  route->Reconnect(false);
  AwaitConnections(2);

  Send(accepted[0].socket.Get(), "old");
  EXPECT_EQ(Receive(dialed[0].Get(), 3), "old");
}

TEST_F(DialRouteTest, CloseThenRefusalMeansTheCoordinatorIsGone) {
  Start(key);
  AwaitConnections(1);
  listener.reset();
  Receive(dialed[0].Get());
  route->Reconnect(true);
  RunUntil([&] { return failure.has_value(); });

  EXPECT_EQ(failure, "the coordinator has exited");
}

TEST_F(DialRouteTest, ResetThenRefusalMayBeAFirewall) {
  Start(key);
  AwaitConnections(1);
  accepted[0].relay->Break();
  listener.reset();
  Receive(dialed[0].Get());
  route->Reconnect(true);
  AwaitRefusal();
  Listen();

  AwaitConnections(2);
  EXPECT_FALSE(failure);
}

}  // namespace
}  // namespace dslaunch
