// One file, because RapidCheck compiles slowly. tests/node/test_torch_store.py has real PyTorch.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "launcher/base/event_loop.h"
#include "launcher/client/preload/store_handover.h"
#include "launcher/node/torch_store/key_table.h"
#include "launcher/node/torch_store/query.h"
#include "launcher/node/torch_store/server.h"
#include "launcher/node/torch_store/torch_store.h"
#include "launcher/wire/tls/address.h"
#include "launcher/wire/tls/listener.h"

namespace dslaunch::torch_store {
namespace {

using enum QueryType;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using testing::ThrowsMessage;

const Query kOpening{.type = kValidate, .number = kMagicNumber};
const std::string kWoken(1, '\0');

template <typename Number>
std::string Raw(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string Sized(const std::string& text) { return Raw<std::uint64_t>(text.size()) + text; }

std::string Encode(const Query& query) {
  const QueryType type = query.type;
  std::string bytes = Raw(type);
  if (type == kCheck || type == kWait || type == kMultiGet || type == kMultiSet) {
    bytes += Raw<std::uint64_t>(query.strings.size() / (type == kMultiSet ? 2 : 1));
  }
  for (const std::string& text : query.strings) bytes += Sized(text);
  if (type == kValidate || type == kPing) bytes += Raw(static_cast<std::uint32_t>(query.number));
  if (type == kAdd || type == kBarrier) bytes += Raw(query.number);
  return bytes;
}

std::size_t Below(std::size_t end) {
  return *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, end));
}

Query AnyQuery() {
  const std::size_t keys = Below(4);
  const std::map<QueryType, std::size_t> string_counts = {
      {kSet, 2},         {kCompareSet, 3},      {kGet, 1},    {kAdd, 1},       {kCheck, keys},
      {kWait, keys},     {kCountKeys, 0},       {kDelete, 1}, {kAppend, 2},    {kMultiGet, keys},
      {kCancelWait, 0},  {kMultiSet, 2 * keys}, {kPing, 0},   {kQueuePush, 2}, {kQueuePop, 1},
      {kQueueLength, 1}, {kListKeys, 0},        {kBarrier, 1}};
  Query query{.type = static_cast<QueryType>(1 + Below(string_counts.size()))};
  const std::vector<std::string> texts = {"", "a", "b", "7", std::string("\0\xff\n", 3)};
  query.strings.resize(string_counts.at(query.type));
  for (std::string& text : query.strings) text = texts[Below(texts.size())];
  if (query.type == kPing) query.number = *rc::gen::arbitrary<std::uint32_t>();
  if (query.type == kAdd || query.type == kBarrier) {
    query.number = *rc::gen::arbitrary<std::int64_t>();
  }
  return query;
}

std::vector<Query> ReadAll(std::string_view bytes, Limits limits = {}, std::size_t piece = 4096) {
  QueryReader reader(limits);
  std::vector<Query> queries;
  for (std::size_t start = 0; start < bytes.size(); start += piece) {
    for (std::string_view rest = bytes.substr(start, piece); !rest.empty();) {
      if (auto query = reader.Read(rest)) queries.push_back(std::move(*query));
    }
  }
  return queries;
}

struct Table {
  explicit Table(Limits limits = {})
      : keys(limits, [this](ClientId id, const std::string& bytes) { sent[id] += bytes; }) {}

  /// What each client is sent.
  std::map<ClientId, std::string> Ask(ClientId client, Query query) {
    keys.Handle(client, std::move(query));
    return std::exchange(sent, {});
  }

  std::map<ClientId, std::string> sent;
  KeyTable keys;
};

TEST(TorchQueries, ReadTheSameHoweverTheyAreCut) {
  EXPECT_TRUE(rc::check([] {
    std::vector<Query> queries = {kOpening};
    for (std::size_t more = Below(10); more > 0; --more) queries.push_back(AnyQuery());
    std::string bytes;
    for (const Query& query : queries) bytes += Encode(query);
    RC_ASSERT(ReadAll(bytes, {}, 1 + Below(30)) == queries);
  }));
}

TEST(TorchQueries, DamagedOnesAreRefusedOrReadAsWritten) {
  EXPECT_TRUE(rc::check([] {
    std::string bytes = Encode(kOpening);
    for (int i = 0; i < 8; ++i) bytes += Encode(AnyQuery());
    bytes[Below(bytes.size())] = static_cast<char>(Below(24));
    std::string again;
    try {
      Table table;
      for (const Query& query : ReadAll(bytes)) {
        again += Encode(query);
        table.Ask(0, query);
      }
    } catch (const Refusal& refusal) {
      RC_ASSERT(!std::string_view(refusal.what()).empty());
    }
    RC_ASSERT(bytes.starts_with(again));
  }));
}

TEST(TorchQueries, BadOnesAreRefusedAtTheirFirstBytes) {
  const std::string opening = Encode(kOpening);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"GET / HTTP/1.1", "does not speak the protocol"},
      {Encode({.type = kValidate, .number = 1}), "does not speak the protocol"},
      {opening + '\x13', "query of type 19"},
      {opening + Raw(kSet) + Raw(UINT64_MAX), "more than 268435456 bytes"},
      {opening + Raw(kMultiSet) + Raw(UINT64_MAX), "the limit is 1048576"}};
  for (const auto& one : cases) {
    EXPECT_THAT([&] { ReadAll(one.first); }, ThrowsMessage<Refusal>(HasSubstr(one.second)));
  }
}

TEST(TorchKeys, AWaitEndsWithItsLastKeyUnlessItIsCancelled) {
  EXPECT_TRUE(rc::check([] {
    Table table;
    std::set<std::string> present;
    std::map<ClientId, std::set<std::string>> missing;
    for (int step = 0; step < 30; ++step) {
      const ClientId client = Below(4);
      const std::vector<std::string> keys = {std::to_string(Below(8)), std::to_string(Below(8))};
      std::map<ClientId, std::string> sent;
      if (missing.erase(client) > 0) {
        table.keys.CancelWait(client);
      } else if (Below(3) > 0) {
        missing[client] = {keys.begin(), keys.end()};
        sent = table.Ask(client, {kWait, keys});
      } else {
        present.insert(keys[0]);
        sent = table.Ask(client, {kSet, keys});
      }
      std::map<ClientId, std::string> expected;
      for (const auto& [id, awaited] : missing) {
        if (std::ranges::includes(present, awaited)) expected[id] = kWoken;
      }
      for (const auto& [id, answer] : expected) missing.erase(id);
      RC_ASSERT(sent == expected);
    }
  }));
}

TEST(TorchKeys, EachPushWakesOneClientInTheOrderOfWaiting) {
  Table table;
  table.Ask(2, {kWait, {"jobs"}});
  table.Ask(1, {kWait, {"jobs"}});
  EXPECT_THAT(table.Ask(0, {kQueuePush, {"jobs", "a"}}), ElementsAre(Pair(2U, kWoken)));
  EXPECT_THAT(table.Ask(0, {kQueuePush, {"jobs", "b"}}), ElementsAre(Pair(1U, kWoken)));
}

TEST(TorchKeys, LimitsCountWhatIsHeldNow) {
  Table table({.message_bytes = 1000, .stored_bytes = 1000});
  const std::string value(600, 'x');
  for (int round = 0; round < 5; ++round) {
    table.Ask(0, {kQueuePush, {"q", value}});
    table.Ask(0, {kQueuePop, {"q"}});
    table.Ask(0, {kAppend, {"a", value}});
    table.Ask(0, {kSet, {"a", value}});
    table.Ask(0, {kDelete, {"a"}});
  }
  table.Ask(0, {kSet, {"a", value}});
  const std::vector<std::pair<Query, std::string>> cases = {
      {{kAppend, {"a", value}}, "would hold more than 1000 bytes"},
      {{kMultiGet, {"a", "a"}}, "asked for more than 1000 bytes"},
      {{kAdd, {"a"}, 1}, "\"a\", whose value is not a number"}};
  for (const auto& one : cases) {
    EXPECT_THAT([&] { table.Ask(0, one.first); }, ThrowsMessage<Refusal>(HasSubstr(one.second)));
  }
  EXPECT_EQ(table.Ask(0, {kGet, {"a"}}).at(0), Sized(value));
}

/// A store that has been handed over. Its agent's loop runs only to hear a warning.
class TorchServer : public testing::Test {
 protected:
  static std::string Receive(const UniqueFd& socket, std::size_t size) {
    std::string bytes(size, '\0');
    const ssize_t got = ::recv(socket.Get(), bytes.data(), size, MSG_WAITALL);
    bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
    return bytes;
  }

  static void Send(const UniqueFd& socket, const std::string& bytes) {
    ::send(socket.Get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  static UniqueFd Request(const std::string& name, Handover wish) {
    const HandoverAddress address(name);
    UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM, 0));
    EXPECT_EQ(::connect(socket.Get(), address.Get(), address.size), 0);
    Send(socket, Raw(wish));
    return socket;
  }

  /// None if the agent declines.
  UniqueFd Ask(Handover wish) {
    UniqueFd socket = Request(store.HandoverName(), wish);
    if (Receive(socket, 1).empty()) socket.Reset();
    return socket;
  }

  /// None if the port is closed.
  UniqueFd Connect() const {
    const SocketAddress address = *SocketAddress::Parse("127.0.0.1", port);
    UniqueFd socket(::socket(AF_INET, SOCK_STREAM, 0));
    if (::connect(socket.Get(), address.Get(), address.Size()) != 0) return {};
    Send(socket, Encode(kOpening));
    return socket;
  }

  static std::string AddOne(const UniqueFd& client) {
    Send(client, Encode({kAdd, {"count"}, 1}));
    return Receive(client, 8);
  }

  EventLoop agent;
  std::vector<std::string> warnings;
  std::uint16_t port = SocketAddress::LocalOf(ListenOnTcp("127.0.0.1", 0).Get()).Port();
  TorchStore store{agent.Io(), port, Admission::Addresses(std::in_place), [this](std::string text) {
                     warnings.push_back(std::move(text));
                     agent.Stop();
                   }};
  UniqueFd holder = Ask(Handover::kServeStore);
};

TEST_F(TorchServer, EachOpeningStartsAfreshAndClientsLastUntilThen) {
  const UniqueFd client = Connect();
  EXPECT_EQ(AddOne(client), Raw<std::int64_t>(1));
  EXPECT_FALSE(Ask(Handover::kServeStore));

  holder.Reset();
  Ask(Handover::kFreePort);
  EXPECT_FALSE(Connect());
  EXPECT_EQ(AddOne(client), Raw<std::int64_t>(2));

  holder = Ask(Handover::kServeStore);
  EXPECT_EQ(AddOne(client), "");
  EXPECT_EQ(AddOne(Connect()), Raw<std::int64_t>(1));
}

TEST_F(TorchServer, AClientThatComesBeforeAClosingIsNoticedGetsTheNextOpening) {
  boost::asio::io_context slow;  // It runs only where the test lets it.
  port = SocketAddress::LocalOf(ListenOnTcp("127.0.0.1", 0).Get()).Port();
  const std::string name = store.HandoverName() + "-slow";
  const auto server =
      std::make_unique<Server>(slow, Server::Options{.handover_name = name, .port = port});
  const auto open = [&] {
    UniqueFd request = Request(name, Handover::kServeStore);
    slow.poll();
    return request;
  };
  open().Reset();
  const UniqueFd early = Connect();
  ASSERT_TRUE(early);
  slow.poll();
  EXPECT_FALSE(Connect());

  Send(early, Encode({kAdd, {"count"}, 1}));
  const UniqueFd second = open();
  slow.poll();
  EXPECT_EQ(Receive(early, 8), Raw<std::int64_t>(1));
}

TEST_F(TorchServer, ThousandsMeetWhileOneTakesNoAnswers) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
  const std::string value(1U << 20U, 'x');
  const UniqueFd slow = Connect();
  Send(slow, Encode({kSet, {"large", value}}));
  for (int i = 0; i < 32; ++i) Send(slow, Encode({kGet, {"large"}}));

  std::vector<UniqueFd> clients(std::min<rlim_t>(4000, limit.rlim_max / 4));
  for (UniqueFd& client : clients) {
    client = Connect();
    Send(client, Encode({kBarrier, {"all"}, std::ssize(clients)}));
  }

  for (const UniqueFd& client : clients) ASSERT_EQ(Receive(client, 1), kWoken);
  for (int i = 0; i < 32; ++i) ASSERT_TRUE(Receive(slow, 8 + value.size()) == Sized(value));
}

TEST_F(TorchServer, TheLastDescriptorsAreLeftToTheAgent) {
  rlimit before{};
  ::getrlimit(RLIMIT_NOFILE, &before);
  const rlimit few{.rlim_cur = 128, .rlim_max = before.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &few);
  std::vector<UniqueFd> clients;
  do {
    clients.push_back(Connect());
  } while (!AddOne(clients.back()).empty());
  const bool has_one_left = static_cast<bool>(OpenDevNull());
  ::setrlimit(RLIMIT_NOFILE, &before);
  agent.Run();

  EXPECT_TRUE(has_one_left);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("ulimit -Hn")));
  EXPECT_EQ(AddOne(Connect()), Raw(std::ssize(clients)));
}

}  // namespace
}  // namespace dslaunch::torch_store
