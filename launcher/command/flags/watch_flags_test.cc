#include "launcher/command/flags/test_support.h"

namespace dslaunch {
namespace {

using testing::HasSubstr;

class WatchFlags : public CommandLineTest {
 protected:
  void InstallCurl() {
    Write("bin/curl", "");
    permissions(folder / "bin/curl", std::filesystem::perms::owner_all);
    environment["PATH"] = folder / "bin";
  }
};

TEST_F(WatchFlags, MetricsAreOnLoopbackUnlessAnAddressIsGiven) {
  const auto address_of = [this](const std::string& value) {
    const auto address =
        Job("dslaunch --metrics " + value + " x").metrics.value_or(MetricsAddress());
    return address.host + ' ' + std::to_string(address.port);
  };
  EXPECT_EQ(address_of("9400"), "127.0.0.1 9400");
  EXPECT_EQ(address_of("0.0.0.0:9400"), "0.0.0.0 9400");
  EXPECT_EQ(address_of("[::]:0"), ":: 0");
  EXPECT_THAT(Mistake("dslaunch --metrics train.py x"), HasSubstr("a port such as 9400"));
  EXPECT_THAT(Mistake("dslaunch --metrics :9400 x"), HasSubstr("0.0.0.0:9400"));
}

TEST_F(WatchFlags, SlackIsKnownByItsHost) {
  EXPECT_THAT(Mistake("dslaunch --webhook https://a/b x"), HasSubstr("needs curl"));
  InstallCurl();
  const auto is_slack = [this](const std::string& flags) {
    return Job("dslaunch " + flags + " x").hooks.webhooks.at(0).is_slack;
  };
  EXPECT_TRUE(is_slack("--webhook https://hooks.slack.com/services/T/B/x"));
  EXPECT_FALSE(is_slack("--webhook https://hooks.slack.com.example/x"));
  environment["DSLAUNCH_WEBHOOK"] = "http://chat/hook";
  EXPECT_TRUE(is_slack("--webhook-format slack"));
  EXPECT_THAT(Job("dslaunch x").forwarded_variables, testing::SizeIs(1));  // PATH
}

TEST_F(WatchFlags, BadValuesAreRefused) {
  EXPECT_THAT(Mistake("dslaunch --webhook file:///hunter2 x"),
              testing::AllOf(HasSubstr("https://"), testing::Not(HasSubstr("hunter2"))));
  EXPECT_THAT(Mistake("dslaunch --on-event c --events end,crash x"), HasSubstr(R"(got "crash")"));
  EXPECT_THAT(Mistake("dslaunch --name last x"), HasSubstr("already name jobs"));
  EXPECT_THAT(Mistake("dslaunch --name 'a\nb' x"), HasSubstr("plain text"));
  EXPECT_THAT(Mistake("dslaunch --progress-pattern '(' x"), HasSubstr("missing )"));
  EXPECT_THAT(Mistake("dslaunch logs last --grep '['"), HasSubstr("missing ]"));
  EXPECT_THAT(Mistake("dslaunch logs last --since 13:00:00"), HasSubstr("a time ago"));
}

TEST_F(WatchFlags, SinceIsAnAgeOrADate) {
  const auto since = [this](const std::string& value) {
    return std::get<JobsCommand>(Parse("dslaunch logs last --since " + value)).since;
  };
  EXPECT_EQ(since("1970-01-02T01:00:00+01:00"), std::chrono::sys_days(std::chrono::days(1)));
  EXPECT_LT(since("2h"), since("1h"));
  EXPECT_LT(since("'2020-05-04 13:00'"), since("2020-05-04T13:00:01"));
}

}  // namespace
}  // namespace dslaunch
