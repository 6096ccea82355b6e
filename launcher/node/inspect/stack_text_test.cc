#include "launcher/node/inspect/stack_text.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "launcher/node/inspect/kernel_log.h"
#include "launcher/node/inspect/python_stack.h"

namespace dslaunch {
namespace {

using testing::ElementsAre;

std::vector<std::string> Spell(const Frames& frames) {
  std::vector<std::string> texts;
  for (const v1::StackFrame& frame : frames) {
    texts.push_back(fmt::format("{}|{}|{}", frame.function(), frame.file(), frame.line()));
  }
  return texts;
}

TEST(StackText, ShortensCppNames) {
  EXPECT_EQ(ShortenFunction("c10d::Work::wait(std::chrono::duration<long, std::ratio<1l> >)"),
            "c10d::Work::wait");
  EXPECT_EQ(ShortenFunction("std::vector<int> a::(anonymous namespace)::f<int>(int) const"),
            "a::f");
  EXPECT_EQ(ShortenFunction("(anonymous namespace)::f() [clone .cold]"), "f");
  EXPECT_EQ(ShortenFunction("a::operator<<(int)"), "a::operator<<");
  EXPECT_EQ(ShortenFunction("operator new(unsigned long)"), "operator new");
  EXPECT_EQ(ShortenFunction("pthread_cond_wait@@GLIBC_2.3.2"), "pthread_cond_wait");
}

TEST(StackText, TakesPySpysMainThread) {
  EXPECT_THAT(Spell(ParsePySpy("Process 7: python a.py\nPython v3.12.1 (/bin/python)\n\n"
                               "Thread 9 (idle): \"Thread-1\"\n    run (/lib/threading.py:1)\n"
                               "Thread 7 (idle): \"MainThread\"\n"
                               "    step (/my (copy)/a.py:12)\n    <module> (a.py:30)\n")),
              ElementsAre("step|/my (copy)/a.py|12", "<module>|a.py|30"));
}

TEST(StackText, TakesTheFaultHandlersCurrentThread) {
  EXPECT_THAT(Spell(ParseFaultHandler("Thread 0x01 (most recent call first):\n"
                                      "  File \"/lib/threading.py\", line 1 in run\n\n"
                                      "Current thread 0x02 (most recent call first):\n"
                                      "  File \"/a in b.py\", line 12 in step\n")),
              ElementsAre("step|/a in b.py|12"));
}

TEST(StackText, DebuggersAgreeWhateverTheAddresses) {
  const auto expected = ElementsAre("|libc.so.6|0", "a::wait|liba.so|0");
  EXPECT_THAT(Spell(ParseEuStack("TID 7:\n#0  0x00007f01 - /lib/libc.so.6\n"
                                 "#1  0x00007f02 a::wait(int) - /lib/liba.so\n")),
              expected);
  EXPECT_THAT(Spell(ParseGdb("[New LWP 8]\n0x00007a01 in ?? () from /lib/libc.so.6\n"
                             "#0  0x00007a01 in ?? () from /lib/libc.so.6\n"
                             "#1  0x00007a02 in a::wait(int) () from /lib/liba.so\n")),
              expected);
  EXPECT_THAT(Spell(ParseGdb("#0  main (argc=1) at a.c:3\n#1  0x01 in _start ()\n")),
              ElementsAre("main|a.c|3", "_start||0"));
}

TEST(StackText, AnyJumbleIsReadWithinBounds) {
  const auto piece =
      rc::gen::oneOf(rc::gen::element<std::string>(
                         "\n", "\n#0 ", "\n#1  0x1 ", "\nThread ", "\n    ", " (", ")",
                         "\nStack (\n", "\n  File \"", "\", line ", " in ", ") at ", ":", "- ", "<",
                         "operator", "3,1,1,-;", "Killed process 1", ") total-vm:", "9"),
                     rc::gen::arbitrary<std::string>());
  EXPECT_TRUE(rc::check([&] {
    std::string text;
    for (const std::string& part : *rc::gen::container<std::vector<std::string>>(piece))
      text += part;
    for (const auto parse : {ParsePySpy, ParseFaultHandler, ParseEuStack, ParseGdb}) {
      RC_ASSERT(parse(text).size() <= kMostFrames);
    }
    RC_ASSERT(ShortenFunction(text).size() <= text.size());
    if (const auto kill = ParseOomKill(text)) RC_ASSERT(text.find(kill->name) != std::string::npos);
    for (const int minor : {9, 10, 11}) RC_ASSERT(FindPythonLine(minor, text, 5, -1) == 5);
    for (const int minor : {9, 10, 11}) static_cast<void>(FindPythonLine(minor, text, 5, 1000));
  }));
}

}  // namespace
}  // namespace dslaunch
