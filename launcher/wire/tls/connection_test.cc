#include "launcher/wire/tls/connection.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <optional>
#include <vector>

#include "launcher/wire/tls/address.h"
#include "launcher/wire/tls/dialer.h"
#include "launcher/wire/tls/listener.h"
#include "launcher/wire/tls/testing.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using Kind = DialFailure::Kind;

class Net : public LoopTest {
 public:
  void Listen(ListenOptions options) {
    options.address = "127.0.0.1";
    listener.emplace(io, std::move(options),
                     [this](Connection connection) { accepted.push_back(std::move(connection)); });
    port = listener->Port();
  }

  std::optional<DialFailure> Dial(SharedCredential credential,
                                  std::vector<std::string> hosts = {"127.0.0.1"},
                                  Duration timeout = 60s) {
    std::optional<DialFailure> failure;
    dialer.emplace(io, std::move(credential));
    dialer->Dial(
        {.hosts = std::move(hosts), .port = port, .timeout = timeout},
        [this](Connection connection) { dialed = std::move(connection); },
        [&](DialFailure why) { failure = std::move(why); });
    RunUntil([&] { return !dialer->IsDialing(); });
    if (!failure) RunUntil([&] { return !accepted.empty(); });
    return failure;
  }

  Relay::End AwaitEnd(const Connection& connection) {
    std::optional<Relay::End> end;
    connection.relay->WhenEnded([&](Relay::End how) { end = how; });
    RunUntil([&] { return end.has_value(); });
    return *end;
  }

  [[nodiscard]] UniqueFd ConnectBare() const {
    UniqueFd tcp(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const SocketAddress address = *SocketAddress::Parse("127.0.0.1", port);
    EXPECT_EQ(::connect(tcp.Get(), address.Get(), address.Size()), 0);
    return tcp;
  }

  /// Sends until every buffer on the way is full.
  std::string Flood(int socket) {
    std::string sent;
    for (int refusals = 0; refusals < 20 && sent.size() < kFloodLimit;) {
      const std::string block(50'000, static_cast<char>('a' + (sent.size() % 23)));
      const ssize_t size = ::send(socket, block.data(), block.size(), MSG_DONTWAIT);
      refusals = size > 0 ? 0 : refusals + 1;
      if (size > 0) sent.append(block, 0, static_cast<std::size_t>(size));
      io.restart();
      io.poll();
    }
    return sent;
  }

  static constexpr std::size_t kFloodLimit = 200'000'000;
  SharedCredential key = Credential::Generate();
  std::optional<Listener> listener;
  std::optional<Dialer> dialer;
  std::uint16_t port = 0;
  std::vector<Connection> accepted;
  Connection dialed;
};

TEST_F(Net, AKeyThatOnlyProvesStillConnectsAndIsStillChecked) {
  const auto for_proof = [](const SharedCredential& credential) {
    return Credential::Parse(credential->Serialize(), Credential::Use::kProofOnly);
  };
  Listen({.credential = key});
  EXPECT_FALSE(Dial(for_proof(key)));
  Listen({.credential = for_proof(key)});
  EXPECT_FALSE(Dial(key));
  EXPECT_EQ(Dial(for_proof(Credential::Generate())).value().kind, Kind::kWrongKey);
}

class EitherMode : public Net, public testing::WithParamInterface<bool> {
 public:
  EitherMode() {
    if (!GetParam()) key = nullptr;
    Listen({.credential = key});
  }
};

INSTANTIATE_TEST_SUITE_P(Net, EitherMode, testing::Bool(),
                         [](const auto& mode) { return mode.param ? "Tls" : "Plaintext"; });

TEST_P(EitherMode, CarriesBytesBothWaysAndNamesTheAddresses) {
  ASSERT_FALSE(Dial(key));
  Send(dialed.socket.Get(), "ping");
  Send(accepted[0].socket.Get(), "pong");

  EXPECT_EQ(Receive(accepted[0].socket.Get(), 4), "ping");
  EXPECT_EQ(Receive(dialed.socket.Get(), 4), "pong");
  EXPECT_EQ(dialed.remote_address, "127.0.0.1");
  EXPECT_EQ(accepted[0].remote_address, dialed.local_address);
}

TEST_P(EitherMode, PushesBackAndThenDeliversEverythingSentBeforeAClose) {
  ASSERT_FALSE(Dial(key));
  const std::string sent = Flood(dialed.socket.Get());
  ASSERT_LT(sent.size(), kFloodLimit);
  Flood(accepted[0].socket.Get());  // Unread input must not turn the close into a reset.
  dialed.socket.Reset();

  EXPECT_TRUE(Receive(accepted[0].socket.Get()) == sent);
}

TEST_P(EitherMode, ResetIsNotTakenForAClose) {
  ASSERT_FALSE(Dial(key));
  dialed.relay->Break();
  Send(accepted[0].socket.Get(), "a write that may be first to meet the reset");

  EXPECT_EQ(AwaitEnd(accepted[0]), Relay::End::kBroken);
}

TEST_P(EitherMode, ExitIsToldFromAReset) {
  ASSERT_FALSE(Dial(key));
  listener.reset();

  EXPECT_EQ(AwaitEnd(dialed), Relay::End::kPeerExited);
}

TEST_P(EitherMode, JunkIsDroppedAndTheNextPeerIsServed) {
  const UniqueFd junk = ConnectBare();
  Send(junk.Get(), "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
  Receive(junk.Get());
  EXPECT_TRUE(accepted.empty());

  EXPECT_FALSE(Dial(key));
}

TEST_P(EitherMode, TheOtherModeIsRefused) {
  const auto failure = Dial(key ? nullptr : Credential::Generate());

  ASSERT_TRUE(failure);
  EXPECT_THAT(failure->text, HasSubstr(key ? "with a key" : "--insecure"));
  EXPECT_TRUE(accepted.empty());
}

TEST_F(Net, GoodbyeIsHeardAndCloseWaitsForIt) {
  Listen({.credential = key});
  ASSERT_FALSE(Dial(key));
  bool closed = false;
  listener->Close(1h, [&] { closed = true; });
  accepted[0].socket.Reset();

  EXPECT_EQ(AwaitEnd(dialed), Relay::End::kClosedThere);
  RunUntil([&] { return closed; });
  EXPECT_EQ(Dial(key)->kind, Kind::kRefused);
}

TEST_F(Net, AnotherKeyIsRefused) {
  Listen({.credential = key});
  const auto failure = Dial(Credential::Generate());

  ASSERT_TRUE(failure);
  EXPECT_EQ(failure->kind, Kind::kWrongKey);
  EXPECT_TRUE(accepted.empty());
  EXPECT_FALSE(Dial(Credential::Parse(key->Serialize())));
}

TEST_F(Net, SilentPeerIsDroppedAtTheDeadline) {
  Listen({.credential = key, .handshake_timeout = 20ms});

  EXPECT_EQ(Receive(ConnectBare().Get()), "");
}

TEST_F(Net, SilentPeersCannotShutOthersOut) {
  Listen({.credential = key, .handshake_timeout = 1h, .max_handshakes = 2});
  const std::array idle = {ConnectBare(), ConnectBare()};

  EXPECT_FALSE(Dial(key));
  EXPECT_EQ(Receive(idle[0].Get()), "");
}

TEST_F(Net, ACrowdWaitsItsTurnButNotForEver) {
  Listen({.handshake_timeout = 1h, .crowd = 1});
  const std::array peers = {ConnectBare(), ConnectBare()};

  EXPECT_EQ(Receive(peers[0].Get(), 8), "dslaunch");
  io.poll();
  char byte = 0;
  EXPECT_LT(::recv(peers[1].Get(), &byte, 1, MSG_DONTWAIT), 0);
  EXPECT_EQ(Receive(peers[1].Get(), 8), "dslaunch");
}

TEST_F(Net, ListenerOutlastsALackOfDescriptors) {
  Listen({.credential = key});
  const UniqueFd waiting = ConnectBare();
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit none{.rlim_cur = 0, .rlim_max = limit.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &none);
  io.poll();
  ::setrlimit(RLIMIT_NOFILE, &limit);

  EXPECT_FALSE(Dial(key));
}

TEST_F(Net, TheAddressThatWorksWinsTheRace) {
  Listen({.credential = key});

  ASSERT_FALSE(Dial(key, {"127.0.0.2", "localhost"}));
  EXPECT_EQ(dialed.remote_address, "127.0.0.1");
}

TEST_F(Net, FailureNamesEveryAddress) {
  Listen({.credential = key});
  const auto failure = Dial(key, {"127.0.0.2", "127.0.0.3"});

  const std::string suffix = ":" + std::to_string(port) + " refuses connections";
  EXPECT_EQ(failure->text, "127.0.0.2" + suffix + "; 127.0.0.3" + suffix);
}

TEST_F(Net, PeerThatNeverAnswersTimesOut) {
  boost::asio::io_context never_run;
  const Listener deaf(never_run, {.address = "127.0.0.1", .credential = key}, nullptr);
  port = deaf.Port();

  EXPECT_EQ(Dial(key, {"127.0.0.1"}, 50ms)->kind, Kind::kTimedOut);
}

TEST_F(Net, BusyPortIsToldFromAForeignAddress) {
  Listen({.credential = key});
  const auto kind_for = [&](const std::string& address) {
    try {
      const Listener second(io, {.address = address, .port = port}, nullptr);
    } catch (const ListenError& error) {
      return error.GetKind();
    }
    return ListenError::Kind::kOther;
  };

  EXPECT_EQ(kind_for(""), ListenError::Kind::kAddressInUse);
  EXPECT_EQ(kind_for("203.0.113.77"), ListenError::Kind::kNotOurAddress);
}

}  // namespace
}  // namespace dslaunch
