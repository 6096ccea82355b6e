#include "launcher/model/placement/hostfile.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "launcher/model/placement/limits.h"
#include "launcher/model/placement/test_support.h"

namespace dslaunch {
namespace {

using namespace std::string_literals;
using Hosts = std::vector<Host>;
using ::testing::HasSubstr;

Hosts Parse(std::string_view text) { return ParseHostfile(text, "hosts"); }

std::string HostfileErrorOf(std::string_view text) {
  return UsageErrorOf([&] { return Parse(text); });
}

Host Node(std::string name, std::optional<std::uint32_t> slots, std::string user = "") {
  return {.name = std::move(name), .user = std::move(user), .slots = slots};
}

std::string Widen(std::string_view ascii, std::size_t before, std::size_t after) {
  std::string wide;
  for (const char c : ascii) wide.append(before, '\0').append(1, c).append(after, '\0');
  return wide;
}

TEST(Hostfile, AUserMayStartWithAPlusInEitherPlace) {
  EXPECT_EQ(ParseHostfile("+me@a", "hosts"), ParseHostfile("a user=+me", "hosts"));
}

TEST(Hostfile, EveryExampleMeansWhatItsCommentsSay) {
  const std::map<std::string, Hosts> expected = {
      {"local", {Node("localhost", 2)}},
      {"deepspeed", {Node("gpu-a", 4), Node("gpu-b", 4), Node("gpu-c", 2, "alice")}},
      {"openmpi",
       {Node("gpu-a", 4),
        {.name = "gpu-b", .user = "alice", .port = 2222, .slots = 4},
        Node("2001:db8::7", 2),
        Node("gpu-d", std::nullopt)}},
      {"mpich", {Node("gpu-a", 4), Node("gpu-b", 4, "alice"), Node("2001:db8::7", 2)}},
      {"pbs", {Node("gpu-a", 2), Node("gpu-b", 2)}},
      {"slurm",
       {Node("gpu01", 8), Node("gpu02", 8), Node("gpu07", 8), Node("rack1-node1", 4),
        Node("rack1-node2", 4), Node("rack2-node1", 4), Node("rack2-node2", 4)}},
  };
  std::map<std::string, Hosts> found;
  for (const auto& entry : std::filesystem::directory_iterator("hostfiles")) {
    std::ostringstream bytes;
    bytes << std::ifstream(entry.path()).rdbuf();
    found[entry.path().filename()] = Parse(bytes.str());
  }
  EXPECT_EQ(found, expected);
}

TEST(Hostfile, ReadsTheSameHoweverItWasSaved) {
  const std::string windows = "a slots=2\r\nb slots=4\r\n";
  for (const std::string& text : {
           "a slots=2\nb slots=4"s,
           windows,
           windows + "\x1A",
           "a slots=2\rb slots=4\r"s,
           "\xEF\xBB\xBF" + windows,
           "a slots=2\n\xEF\xBB\xBF"s + "b slots=4\n",
           "\xFF\xFE" + Widen(windows, 0, 1),
           "\xFE\xFF" + Widen(windows, 1, 0),
           "\n  a\tSLOTS = 2  \n\t\n# caf\xE9\nb\xC2\xA0Slots=4#x\n"s,
           "a /* one\ntwo */ cpu=2 // x\nb max-slots=4"s,
           "a:2,b:4"s,
           "a:2 slots=2\nb:4 ifhn=b-ib binding=user:0,1"s,
           "a\nb\nA\nb:3"s,
       }) {
    EXPECT_EQ(Parse(text), (Hosts{Node("a", 2), Node("b", 4)})) << text;
  }
}

TEST(Hostfile, KeepsTheCaseOfAliasesButNotOfLocalhost) {
  EXPECT_EQ(Parse("LocalHost:1\nMyAlias:1"), (Hosts{Node("localhost", 1), Node("MyAlias", 1)}));
}

TEST(Hostfile, ReadsAddressesAndUsers) {
  EXPECT_EQ(Parse("::1\nme@[fe80::1%eth0]:2\nme@corp.example@10.0.0.7:3\n[::2] slots=4\nn[1]:5"),
            (Hosts{Node("::1", std::nullopt), Node("fe80::1%eth0", 2, "me"),
                   Node("10.0.0.7", 3, "me@corp.example"), Node("::2", 4), Node("n1", 5)}));
}

TEST(Hostfile, NamesMayStartWithDigits) {
  EXPECT_EQ(Parse("10-0-0-1:1\n4090a:1"), (Hosts{Node("10-0-0-1", 1), Node("4090a", 1)}));
}

TEST(Hostfile, PortsTellNodesAtOneAddressApart) {
  EXPECT_EQ(Parse("a slots=1 port=2201\na slots=1 port=2202").size(), 2);
}

TEST(Hostfile, AMistakeGetsFileLineAndCaret) {
  EXPECT_EQ(HostfileErrorOf("# lab\r\ngpu-a slots=4\r\n\tgpu-b slots=four\r\n"),
            "hosts:3: slots must be a whole number, got \"four\"\n"
            "   gpu-b slots=four\n"
            "               ^");
}

TEST(Hostfile, ALongLineIsShownOnlyAroundTheCaret) {
  const std::string error =
      HostfileErrorOf("a" + std::string(5000, ' ') + "slots=" + std::string(5000, 'x'));
  EXPECT_THAT(error, HasSubstr("slots=xxx"));
  EXPECT_LT(error.size(), 500);
}

TEST(Hostfile, NamesEachKindOfMistake) {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"", "hosts: there are no hosts"},
           {"# a\n", "hosts: there are no hosts"},
           {"a slots=0", "every host has 0 slots"},
           {"a slots=-1", "whole number, got \"-1\""},
           {"a slots=4x", "whole number, got \"4x\""},
           {"a:", "whole number, got \"\""},
           {"a slots=", "slots needs a value"},
           {"a slots 4", "slots needs a value"},
           {"a 4", "expected slots=N, got \"4\""},
           {"a slots=1 b slots=1", "put one host on a line"},
           {"a slot=4", "unknown setting \"slot\""},
           {"slots=4", "must start with a host name"},
           {"a slots=1 slots=2", "given twice"},
           {"a slots=4 max_slots=2", "slots=4 is more than max_slots=2"},
           {"a port=70000", "port must be from 1 to 65535"},
           {"a:22 slots=4", "write port=22"},
           {"me@a user=you", "two different users"},
           {"@a", "\"\" is not a user name"},
           {"-oProxyCommand@a", "is not a user name"},
           {"-oProxyCommand", "cannot start with '-'"},
           {"a;b", "cannot contain ';'"},
           {"a\x1B[2J", "byte 0x1B"},
           {"gpu\xE2\x80\x93x", "byte 0xE2"},
           {"a,2", "hosts:1: \"2\" is neither a host name nor an address"},
           {"a\n2", "hosts:2: \"2\" is neither"},
           {"gpu1,3-4 slots=2", "\"3-4\" is neither"},
           {"[1-4]", "\"1\" is neither"},
           {"10.0.0", "\"10.0.0\" is neither"},
           {"10.0.0.1-4", "\"10.0.0.1-4\" is neither"},
           {"10.0.0.[08-10]", "\"10.0.0.08\" is neither"},
           {"host,Slots", "\"slots\" is not a host"},
           {"a,slots:2", "\"slots\" is not a host"},
           {"a:22", "write port=22 or slots=22"},
           {"me@a:2222", "write port=2222 or slots=2222"},
           {"a,", "expected a host name"},
           {"a:1:2", "neither HOST:SLOTS nor an IPv6 address"},
           {"^a", "--exclude"},
           {"+n1", "relative hosts"},
           {"me@+n1", "relative hosts"},
           {"a /* b", "never closed"},
           {"\na slots=1\nb\nA slots=1", "hosts:4: A is already on line 2"},
           {"a\n\0b"s, "hosts:2: found a zero byte"},
           {Widen("a\n", 0, 1), "nor UTF-16 with a byte-order mark; save it as UTF-8"},
           {"\xFF\xFE\0\0"s + Widen("a\n", 0, 3), "hosts:1: found a zero byte"},
           {"\xFF\xFEx", "starts like UTF-16 but is damaged"},
           {"\xFF\xFE\x00\xD8x\0"s, "starts like UTF-16 but is damaged"},
           {std::string(256, 'a'), "at most 255 characters"},
           {"a" + std::string(100, '='), "over 64 words"},
       }) {
    EXPECT_THAT(HostfileErrorOf(text), HasSubstr(message)) << text;
  }
}

TEST(Hostfile, AcceptsExactlyTheLimits) {
  const Hosts hosts = Parse("n[1-100000] slots=10");
  EXPECT_EQ(hosts.size(), kMaxHosts);
  EXPECT_EQ(hosts.back(), Node("n100000", 10));
}

TEST(Hostfile, RefusesWhatIsPastTheLimits) {
  for (const char* text : {"n[0-100000]", "n[1-100000]\nx", "n[0-18446744073709551615]",
                           "a[1-9999]b[1-9999]c[1-9999]d[1-9999]e[1-9999]"}) {
    EXPECT_THAT(HostfileErrorOf(text), HasSubstr("limit of 100000 hosts")) << text;
  }
  for (const char* text :
       {"a:1000001", "a:1000000\nb", "n[1-100000] slots=11", "a slots=99999999999999999999999"}) {
    EXPECT_THAT(HostfileErrorOf(text), HasSubstr("limit of 1000000 ranks")) << text;
  }
  EXPECT_THAT(HostfileErrorOf(std::string(kMaxFileBytes + 1, '\n')), HasSubstr("limit of 64 MiB"));
}

}  // namespace
}  // namespace dslaunch
