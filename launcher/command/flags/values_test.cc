#include "launcher/command/flags/values.h"

#include "launcher/command/flags/test_support.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::Pair;

TEST(ParseDuration, ReadsSecondsAndUnits) {
  const std::vector<std::pair<std::string, Duration>> cases = {{"90", 90s},
                                                               {"0.5", 500ms},
                                                               {"1e3", 1000s},
                                                               {"90s", 90s},
                                                               {"10m", 10min},
                                                               {"2H", 2h},
                                                               {"1h30m", 90min},
                                                               {"1.5 min", 90s},
                                                               {"2d", 48h},
                                                               {"250ms", 250ms},
                                                               {"0", 0ms},
                                                               {"0.0001", 1ms},
                                                               {" 1m 5s\r", 65s},
                                                               {"01:00:00", 1h},
                                                               {"48:01:02", 48h + 62s},
                                                               {"2-12", 60h},
                                                               {"1-00:30", 24h + 30min},
                                                               {"1-02:03:04", 26h + 184s}};
  for (const auto& [text, duration] : cases) {
    EXPECT_EQ(ParseDuration({"--timeout", text}), duration) << text;
  }
}

TEST(ParseDuration, RefusesAnythingElse) {
  for (const char* text : {"", "-1", "nan", "inf", "1e300", "5x", "m", "1h30", "1..2s", "1:30",
                           "1:2:3:4", "1::3", "1-", "-1:00:00", "1-2-3"}) {
    EXPECT_THAT([&] { return ParseDuration({"--timeout", text}); }, IsRefusedWith("--timeout must"))
        << text;
  }
}

TEST(ParseEndpoint, ReadsNamesAndBothKindsOfAddress) {
  const auto parts = [](const char* text) {
    const Endpoint endpoint = ParseEndpoint({"--rdzv-endpoint", text});
    return std::pair(endpoint.host, endpoint.port);
  };
  EXPECT_THAT(parts("gpu-a"), Pair("gpu-a", std::nullopt));
  EXPECT_THAT(parts("10.0.0.1:29400"), Pair("10.0.0.1", 29400));
  EXPECT_THAT(parts("[fd00::1]:5"), Pair("fd00::1", 5));
  EXPECT_THAT(parts("fd00::1"), Pair("fd00::1", std::nullopt));
  for (const char* text : {":5", "a:", "a:65536", "[::1", "[::1]5", "a b", "-oX", "tcp://a:5"}) {
    EXPECT_THAT([&] { return parts(text); }, IsRefusedWith("HOST:PORT")) << text;
  }
}

TEST(ParseRankRanges, KeepsRangesUnexpanded) {
  EXPECT_THAT(ParseRankRanges({"", "7, 0-999999"}), ElementsAre(Pair(7, 7), Pair(0, 999999)));
  for (const char* text : {"", "1,", "3-1", "1-2-3", "-1", "0-1000000", "x"}) {
    EXPECT_THAT([&] { return ParseRankRanges({"", text}); }, IsRefusedWith("0,4-7")) << text;
  }
}

TEST(ParseWords, SplitsLikeAShellAndExpandsNothing) {
  EXPECT_THAT(ParseWords({"", R"(-o 'A=b c'  "d \"e\" \f" g\ h '' $HOME)"}),
              ElementsAre("-o", "A=b c", R"(d "e" \f)", "g h", "", "$HOME"));
  EXPECT_THAT([] { return ParseWords({"", "it's"}); }, IsRefusedWith("every quote closed"));
}

}  // namespace
}  // namespace dslaunch
