// Usage: flooding_rank LINES kill|wait|exit [mixed]
// A rank for tests/client/test_output_floods.py. It prints the numbers from 0, a line each, and
// then says on stderr how many write calls that took. With `mixed`, some lines take other ways to
// stdout.
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <string>

extern "C" int __printf_chk(int level, const char* format, ...);  // NOLINT: glibc's name.

namespace {

bool PrintWholeLine(long number) {
  const std::string line = std::to_string(number) + '\n';
  const auto size = static_cast<int>(line.size());
  switch (number % 6) {
    case 0:
      return std::printf("%ld\n", number) == size;
    case 1:
      return __printf_chk(1, "%ld\n", number) == size;
    case 2:
      return std::puts(std::to_string(number).c_str()) >= 0;
    case 3:
      return std::fputs(line.c_str(), stdout) >= 0;
    case 4:
      return std::fwrite(line.data(), 1, line.size(), stdout) == line.size();
    default:
      return (std::cout << line).good();
  }
}

bool PrintInAChild(long number) {
  const pid_t child = ::fork();
  if (child == 0) ::_exit(PrintWholeLine(number) ? 0 : 1);
  int status = 1;
  return ::waitpid(child, &status, 0) == child && status == 0;
}

/// A line for another file comes first, and must not end up among the numbers.
bool PrintAfterADetour(long number) {
  const int kept = ::dup(STDOUT_FILENO);
  const int file = ::open("detour", O_WRONLY | O_CREAT | O_APPEND, 0666);
  return std::fflush(stdout) == 0 && ::dup2(file, STDOUT_FILENO) >= 0 && std::puts("aside") >= 0 &&
         std::fflush(stdout) == 0 && ::dup2(kept, STDOUT_FILENO) >= 0 && ::close(kept) == 0 &&
         ::close(file) == 0 && PrintWholeLine(number);
}

bool PrintAnotherWay(long number, long way) {
  const std::string line = std::to_string(number) + '\n';
  switch (way % 6) {
    case 0:
      for (const char c : line) putchar_unlocked(c);
      return true;
    case 1:
      return std::printf("%ld", number) > 0 && std::printf("\n") == 1;
    case 2:
      return std::fflush(stdout) == 0 && ::write(STDOUT_FILENO, line.data(), line.size()) > 0;
    case 3:
      return std::printf("%2000ld\n", number) == 2001;
    case 4:
      return PrintInAChild(number);
    default:
      return PrintAfterADetour(number);
  }
}

std::string CountWrites() {
  std::ifstream counters("/proc/self/io");
  std::string word;
  while (counters >> word && word != "syscw:") {
  }
  counters >> word;
  return word;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  constexpr long kLinesBetweenOtherWays = 5003;
  const long lines = std::strtol(argv[1], nullptr, 10);
  for (long number = 0; number < lines; ++number) {
    const bool is_other = argc > 3 && number % kLinesBetweenOtherWays == 0;
    if (!(is_other ? PrintAnotherWay(number, number / kLinesBetweenOtherWays)
                   : PrintWholeLine(number)))
      return 1;
  }
  const std::string report = CountWrites() + " writes\n";
  if (::write(STDERR_FILENO, report.data(), report.size()) < 0) return 1;
  const std::string ending = argv[2];
  if (ending == "kill") return std::raise(SIGKILL);
  if (ending == "wait") ::pause();
  return 0;
}
