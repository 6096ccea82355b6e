#include "launcher/wire/frames/rank_frame.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace dslaunch::rank_frame {
namespace {

RC_GTEST_PROP(Wire, AFrameSurvivesTheRoundTrip,
              (std::uint8_t code, std::int64_t number, const std::vector<std::string>& fields)) {
  const Frame frame{.code = code, .number = number, .timeout_ms = ~number, .fields = fields};
  const std::string bytes = Encode(frame);
  RC_ASSERT(BodySize(bytes) == bytes.size() - kSizePrefix);
  RC_ASSERT(Decode(bytes.substr(kSizePrefix)) == frame);
}

RC_GTEST_PROP(Wire, WhateverDecodesEncodesToTheSameBytes, (const std::string& junk)) {
  const std::string body = Encode({}).substr(kSizePrefix) + junk;
  const std::optional<Frame> frame = Decode(body);
  if (frame) RC_ASSERT(Encode(*frame).substr(kSizePrefix) == body);
}

TEST(Wire, ACutFieldIsRefused) {
  std::string body = Encode({.fields = {"value"}}).substr(kSizePrefix);
  body.pop_back();
  EXPECT_EQ(Decode(body), std::nullopt);
}

TEST(Wire, AnotherVersionIsRefused) {
  std::string body = Encode({}).substr(kSizePrefix);
  body[0] = kVersion + 1;
  EXPECT_EQ(Decode(body), std::nullopt);
}

}  // namespace
}  // namespace dslaunch::rank_frame
