#include "launcher/wire/tunnel/ticket.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "launcher/base/fd.h"

namespace dslaunch {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

UniqueFd InputOf(std::string_view bytes) {
  Pipe pipe = MakePipe();
  EXPECT_EQ(WriteAll(pipe.write.Get(), bytes), 0);
  return std::move(pipe.read);
}

std::string TicketFor(const std::string& secret) {
  v1::Ticket ticket;
  ticket.mutable_dial()->set_credential(secret);
  return EncodeTicket(ticket);
}

void ExpectRefusal(std::string_view input, const std::string& words) {
  EXPECT_THAT([&] { return ReadTicket(InputOf(input).Get()); },
              ThrowsMessage<std::runtime_error>(HasSubstr(words)));
}

RC_GTEST_PROP(Ticket, ArrivesIntactAndLeavesWhatFollows,
              (const std::string& secret, const std::string& rest)) {
  const UniqueFd input = InputOf(TicketFor(secret) + rest);

  RC_ASSERT(ReadTicket(input.Get())->dial().credential() == secret);
  RC_ASSERT(ReadUpTo(input.Get(), rest.size() + 1) == rest);
}

RC_GTEST_PROP(Ticket, AnyTruncationIsRefused, (const std::string& secret)) {
  std::string bytes = TicketFor(secret);
  bytes.resize(*rc::gen::inRange<std::size_t>(0, bytes.size()));

  RC_ASSERT_THROWS_AS(static_cast<void>(ReadTicket(InputOf(bytes).Get())), std::runtime_error);
}

TEST(Ticket, EachRefusalSaysWhy) {
  ExpectRefusal("", "stdin holds no ticket");
  ExpectRefusal(std::string(5000, 'x'), "stdin holds no ticket");
  ExpectRefusal("dslaunch-ticket 1 -1\n", "stdin holds no ticket");
  ExpectRefusal("dslaunch-ticket 7 0\n", "is version 7, and the node's dslaunch reads version 1");
  ExpectRefusal("dslaunch-ticket 1 99999999999\n", "the limit is 64 MiB");
  ExpectRefusal("dslaunch-ticket 1 2\n\xff\xff", "damaged");
}

}  // namespace
}  // namespace dslaunch
