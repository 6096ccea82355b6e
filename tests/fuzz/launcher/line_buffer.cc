// The input is a stream's reads, with "|" between them. The first byte of each says what happens
// before it.

#include "launcher/node/agent/output/line_buffer.h"

#include "tests/fuzz/target.h"

namespace dslaunch::fuzz {
namespace {

void FuzzLineBuffer(std::string_view input) {
  LineBuffer buffer;
  Clock::time_point now;
  std::string held;  // What went in and has not come out.
  const auto came_out = [&](const std::string& bytes) {
    Require(held.starts_with(bytes), "bytes come out as they went in");
    held.erase(0, bytes.size());
  };
  bool has_begun = false;  // Part of the current line is out.
  while (!input.empty()) {
    const unsigned event = TakeByte(input);
    std::string read(TakeUntil(input, '|'));
    if (event == 'L') read.insert(0, LineBuffer::kMaxLine / 2, 'x');
    if (event == 'P') buffer.ExpectPrompt();
    if (event == 'R') buffer.Resume(now);
    if (event >= '0' && event <= '9') now += Duration(100 * (event - '0'));
    if (buffer.Deadline() && *buffer.Deadline() <= now) {
      came_out(buffer.Flush());
      Require(held.empty(), "a flush keeps nothing back");
      has_begun = true;
    }

    held += read;
    const std::string ready = buffer.Add(read, now);
    came_out(ready);
    const std::size_t fragment = ready.size() - (ready.rfind('\n') + 1);
    has_begun = has_begun && fragment == ready.size();
    Require(fragment == 0 || has_begun || fragment > LineBuffer::kMaxLine,
            "only a line above the limit is torn before its time");
    has_begun = has_begun || fragment > 0;
    Require(held.find('\n') == std::string::npos && held.size() <= LineBuffer::kMaxLine,
            "only an unfinished line is held, up to the limit");
    Require(buffer.Deadline().has_value() != held.empty() &&
                buffer.Deadline() <= now + LineBuffer::kLongestWait,
            "what is held is due within the longest wait");
  }
  Require(buffer.Flush() == held, "no byte is lost");
}

const bool kLineBuffer = Register("line_buffer", FuzzLineBuffer);

}  // namespace
}  // namespace dslaunch::fuzz
