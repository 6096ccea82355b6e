#include "launcher/command/flags/restart_flags.h"

#include <set>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"

namespace dslaunch {
namespace {

constexpr int kHighestExitCode = 255;

std::vector<int> ParseExitCodes(const Setting& setting) {
  std::set<int> codes;
  for (const std::string& piece : SplitList(setting.text)) {
    if (const auto signal = ParseSignal(piece)) {
      codes.insert(exit_status::ForSignal(*signal));
      continue;
    }
    const std::vector<std::string> ends = SplitList(piece, '-');
    const int first = ParseNumber<int>(ends.front()).value_or(0);
    const int last = ParseNumber<int>(ends.back()).value_or(0);
    if (ends.size() > 2 || first < 1 || first > last || last > kHighestExitCode) {
      Reject({setting.source, piece},
             "exit codes from 1 to 255, ranges or signal names, as in 2,64-78,SIGSEGV");
    }
    for (int code = first; code <= last; ++code) codes.insert(code);
  }
  return {codes.begin(), codes.end()};
}

}  // namespace

void ReadRestartFlags(Arguments& arguments, JobDescription& job) {
  if (const auto restarts = arguments.Take("max-restarts")) {
    job.max_restarts = ParseInteger(*restarts, 0, INT32_MAX);
  }
  if (const auto codes = arguments.Peek("no-restart-on")) {
    job.fatal_exit_codes = ParseExitCodes(*codes);
    if (job.max_restarts > 0) arguments.Take("no-restart-on");
  }
}

}  // namespace dslaunch
