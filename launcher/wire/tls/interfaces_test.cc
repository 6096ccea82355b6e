#include "launcher/wire/tls/interfaces.h"

#include <gtest/gtest.h>

#include "launcher/base/system.h"

namespace dslaunch {
namespace {

TEST(Interfaces, OurNamesAndAddressesAreThisMachine) {
  for (const char* host : {"localhost", "LOCALHOST.", "127.0.1.1", "::1", "0:0::1"}) {
    EXPECT_TRUE(IsThisMachine(host)) << host;
  }
  EXPECT_TRUE(IsThisMachine(HostName()));
  const auto addresses = ListInterfaceAddresses();
  ASSERT_FALSE(addresses.empty());
  for (const InterfaceAddress& own : addresses) EXPECT_TRUE(IsThisMachine(own.address));
}

TEST(Interfaces, LookalikesAreNot) {
  for (const char* host : {"", "203.0.113.77", "127.example.invalid", "localhost2"}) {
    EXPECT_FALSE(IsThisMachine(host)) << host;
  }
  EXPECT_FALSE(IsThisMachine(HostName() + ".elsewhere.invalid"));
}

TEST(Interfaces, Ipv6EndpointsAreBracketed) {
  EXPECT_EQ(FormatEndpoint("::1", 22), "[::1]:22");
  EXPECT_EQ(FormatEndpoint("gpu-a", 22), "gpu-a:22");
}

}  // namespace
}  // namespace dslaunch
