#include "launcher/model/placement/filters.h"

#include <gmock/gmock.h>

#include "launcher/model/placement/hostfile.h"
#include "launcher/model/placement/test_support.h"

namespace dslaunch {
namespace {

using PoolOfHosts = std::vector<Host>;
using ::testing::HasSubstr;

PoolOfHosts Lab() { return ParseHostfile("a slots=2\nb slots=4\nc", "hosts"); }

TEST(Include, AHostWithoutSlotsIsTakenWhole) {
  EXPECT_EQ(IncludeHosts(Lab(), "B"), (PoolOfHosts{{.name = "b", .slots = 4}}));
}

TEST(Include, KeepsFileOrderAndMergesAndSortsSlots) {
  EXPECT_EQ(IncludeHosts(Lab(), "b:3,1@a@b:1,0@a:1"),
            (PoolOfHosts{{.name = "a", .slots = 2, .included_slots = {1}},
                         {.name = "b", .slots = 4, .included_slots = {0, 1, 3}}}));
}

TEST(Include, MayNameSlotsBeyondTheHostfile) {
  EXPECT_EQ(IncludeHosts(Lab(), "a:4,5"),
            (PoolOfHosts{{.name = "a", .slots = 2, .included_slots = {4, 5}}}));
}

TEST(Include, NamesHostsAsTheHostfileDoes) {
  const PoolOfHosts hosts = ParseHostfile("me@a\nyou@a\n::1\n::2", "hosts");
  EXPECT_EQ(IncludeHosts(hosts, "you@a:1@::1@[::2]:0"),
            (PoolOfHosts{{.name = "a", .user = "you", .included_slots = {1}},
                         {.name = "::1"},
                         {.name = "::2", .included_slots = {0}}}));
}

TEST(Exclude, DropsHostsThatAreNamedWholeOrLeftEmpty) {
  EXPECT_EQ(ExcludeHosts(Lab(), "c@a:0,1@b:2"),
            (PoolOfHosts{{.name = "b", .slots = 4, .excluded_slots = {2}}}));
}

TEST(Exclude, LeavesTheSlotsOfABareHostToItsNode) {
  EXPECT_EQ(ExcludeHosts(Lab(), "a@b@c:7"), (PoolOfHosts{{.name = "c", .excluded_slots = {7}}}));
}

TEST(Filters, AnUnknownHostIsShownBesideTheKnownOnes) {
  EXPECT_EQ(UsageErrorOf([] { return IncludeHosts(Lab(), "a@d:0"); }),
            "--include: \"d\" is not among the job's hosts (a, b, c)\n"
            "  a@d:0\n"
            "    ^");
}

TEST(Filters, NameEachKindOfMistake) {
  const auto error_of = [](const char* filter) {
    return UsageErrorOf([&] { return ExcludeHosts(Lab(), filter); });
  };
  EXPECT_THAT(error_of("a:2"), HasSubstr("a has 2 slots, numbered from 0, so there is no slot 2"));
  EXPECT_THAT(error_of("a@b@c"), HasSubstr("leaves nothing to run on"));
  EXPECT_THAT(error_of("a,b"), HasSubstr("join hosts with @"));
  EXPECT_THAT(error_of("a@"), HasSubstr("expected HOST"));
  for (const char* filter : {"a:", "a:x", "a:0:1", "a:0-1", "a:-1", "c:1000000"}) {
    EXPECT_THAT(error_of(filter), HasSubstr("expected slot numbers")) << filter;
  }
}

}  // namespace
}  // namespace dslaunch
