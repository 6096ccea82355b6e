#include "launcher/model/job/failure.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <ranges>
#include <span>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"
#include "launcher/model/diagnosis/advice.h"
#include "launcher/model/diagnosis/blame.h"
#include "launcher/model/diagnosis/gpu_faults.h"

namespace dslaunch {
namespace {

v1::Cause::Kind KindOf(const NodeFault& fault) {
  if (fault.is_lost) return v1::Cause::NODE_LOST;
  switch (fault.exit_code) {
    case exit_status::kUsage:
      return v1::Cause::USAGE;
    case exit_status::kNotExecutable:
    case exit_status::kNotFound:
      return v1::Cause::SPAWN;
    default:
      return v1::Cause::LAUNCHER;
  }
}

Failure SpawnFailure(const std::string& who, const v1::RankEnded& end) {
  const std::string message = fmt::format("{} did not start: {}", who, end.spawn_problem());
  switch (end.spawn_errno()) {
    case ENOENT:  // The program itself was there a moment ago.
      return MakeFailure(v1::Cause::SPAWN, exit_status::kNotFound,
                         message +
                             "\nCheck the interpreter that its #! line names, and that the "
                             "file does not have Windows line endings.");
    case ENOEXEC:
      return MakeFailure(v1::Cause::SPAWN, exit_status::kNotExecutable,
                         message + "\nA script needs a first line such as #!/bin/sh.");
    case EAGAIN:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
      return MakeFailure(v1::Cause::SPAWN, exit_status::kLauncher,
                         message + "\nRaise the node's limits (ulimit -a), or run fewer ranks.");
    default:
      return MakeFailure(v1::Cause::SPAWN, exit_status::kNotExecutable, message);
  }
}

std::string NameOf(const v1::RankReport& rank) {
  return fmt::format("rank {} on {} (pid {})", rank.rank(), rank.host(), rank.pid());
}

Failure OfRank(Failure failure, const v1::RankReport& rank, v1::RankEnded end) {
  if (end.was_stopped()) end.clear_end();  // Our own signal needs no explaining.
  if (const auto fault = FindNodeFault(end)) {
    failure.cause.set_message(fmt::format("node {} is at fault: {}\nIt showed when {}", rank.host(),
                                          *fault, failure.cause.message()));
    failure.rank_on_faulty_node = rank.rank();
  } else {
    failure.cause.set_rank(rank.rank());
  }
  failure.AddLine(AdviseOn(end));
  failure.cause.set_host(rank.host());
  *failure.cause.mutable_last_lines() = end.last_lines();
  failure.cause.set_traceback(end.traceback());
  // Python exits with 1 after an exception. Otherwise it may have been handled, and only printed.
  if (const auto found = ExceptionOf(end);
      found && (found->is_surely_uncaught || (!end.has_signal() && end.exit_code() <= 1))) {
    failure.cause.set_exception(found->exception);
  }
  return failure;
}

}  // namespace

void Failure::AddLine(const std::string& line) {
  if (!Trim(line).empty()) cause.mutable_message()->append("\n").append(Trim(line));
}

v1::Report::Status Failure::Status() const {
  return cause.kind() == v1::Cause::CANCELLED ? v1::Report::CANCELLED : v1::Report::FAILED;
}

Failure MakeFailure(v1::Cause::Kind kind, int exit_code, const std::string& message) {
  Failure failure{.exit_code = exit_code};
  failure.cause.set_kind(kind);
  failure.cause.set_message(message);
  return failure;
}

Failure RankFailure(const v1::RankReport& rank, const v1::RankEnded& end) {
  if (end.has_spawn_errno()) {
    return OfRank(SpawnFailure(fmt::format("rank {} on {}", rank.rank(), rank.host()), end), rank,
                  end);
  }
  Failure failure =
      end.has_signal()
          ? MakeFailure(v1::Cause::SIGNAL, exit_status::ForSignal(end.signal()),
                        fmt::format("{} was killed by {}", NameOf(rank), SignalName(end.signal())))
          : MakeFailure(v1::Cause::EXIT, end.exit_code(),
                        fmt::format("{} exited with code {}", NameOf(rank), end.exit_code()));
  failure.outside_signal = end.signal();
  if (const auto exception = ExceptionOf(end); exception && end.signal() == SIGABRT) {
    failure.AddLine("It aborted after this exception: " + exception->exception);
  }
  return OfRank(std::move(failure), rank, end);
}

Failure UnfinishedFailure(const v1::RankReport& rank, const v1::RankEnded& end) {
  // 1 is what Python would have exited with.
  return OfRank(MakeFailure(v1::Cause::EXIT, /*exit_code=*/1,
                            NameOf(rank) + " raised an exception, and had not yet exited when its "
                                           "peers failed and it was stopped"),
                rank, end);
}

std::optional<Failure> TraceToNode(const Failure& symptom, const v1::RankReport& rank,
                                   const v1::RankEnded& end) {
  if (symptom.cause.kind() == v1::Cause::RESIZE || !FindNodeFault(end)) return std::nullopt;
  const std::string& message = symptom.cause.message();
  return OfRank(MakeFailure(symptom.cause.kind(), symptom.exit_code,
                            fmt::format("{} had to be stopped, after this: {}", NameOf(rank),
                                        message.substr(0, message.find('\n')))),
                rank, end);
}

Failure NodeFailure(const NodeFault& fault) {
  Failure failure = MakeFailure(KindOf(fault), fault.exit_code,
                                fmt::format("node {} {}: {}", fault.host,
                                            fault.is_lost ? "was lost" : "failed", fault.reason));
  failure.cause.set_host(fault.host);
  failure.is_of_node = true;
  return failure;
}

Failure StartFailure(const std::map<NodeId, NodeFault>& faults, std::size_t node_count) {
  const NodeFault& first = faults.begin()->second;
  const bool alike = std::ranges::all_of(
      faults, [&](const auto& node) { return node.second.exit_code == first.exit_code; });

  std::string message = first.reason;
  if (node_count > 1) {
    std::vector<std::pair<std::string, std::vector<std::string>>> by_reason;
    for (const auto& [node, fault] : faults) {
      auto group = std::ranges::find(by_reason, fault.reason, [](auto& g) { return g.first; });
      if (group == by_reason.end()) group = by_reason.insert(group, {fault.reason, {}});
      group->second.push_back(fault.host);
    }
    message = fmt::format("{} of {} nodes cannot start", faults.size(), node_count);
    // Joined nodes each get a copy, so it must not grow with the job.
    constexpr std::size_t kMostReasons = 32;
    constexpr std::size_t kMostHosts = 64;
    for (const auto& [reason, hosts] : by_reason | std::views::take(kMostReasons)) {
      message += fmt::format("\n{}: {}", ListHosts(hosts, kMostHosts), reason);
    }
    if (by_reason.size() > kMostReasons) {
      message += "\nand " + Count(by_reason.size() - kMostReasons, "more reason");
    }
  } else if (first.is_lost) {
    message = fmt::format("cannot start on {}: {}", first.host, first.reason);
  }
  Failure failure = alike ? MakeFailure(KindOf(first), first.exit_code, message)
                          : MakeFailure(v1::Cause::LAUNCHER, exit_status::kLauncher, message);
  failure.cause.set_host(first.host);
  return failure;
}

Failure Cancellation(const std::string& who, int signal) {
  return MakeFailure(v1::Cause::CANCELLED, exit_status::ForSignal(signal),
                     fmt::format("{} was told to stop ({})", who, SignalName(signal)));
}

Failure BackgroundFailure(Duration timeout) {
  return MakeFailure(
      v1::Cause::TIMEOUT, exit_status::kTimeout,
      fmt::format("background work was still going on {} after the ranks had succeeded "
                  "(--background-timeout)\nGive it longer, or have the script stop what never ends "
                  "by itself, such as a monitor.",
                  FormatDuration(timeout)));
}

Failure StdoutFailure(int error) {
  if (error == EPIPE || error == ECONNRESET) {
    return MakeFailure(v1::Cause::CANCELLED, exit_status::ForSignal(SIGPIPE), "stdout was closed");
  }
  return MakeFailure(v1::Cause::LAUNCHER, exit_status::kLauncher,
                     "cannot write to stdout: " + ErrnoText(error));
}

v1::Report ReportOf(const Failure& failure) {
  v1::Report report;
  report.set_status(failure.Status());
  report.set_exit_code(failure.exit_code);
  *report.mutable_cause() = failure.cause;
  return report;
}

std::string ListHosts(const std::vector<std::string>& hosts, std::size_t most) {
  if (hosts.size() <= most) return fmt::format("{}", fmt::join(hosts, ", "));
  return fmt::format("{} and {} more", fmt::join(std::span(hosts).first(most), ", "),
                     hosts.size() - most);
}

}  // namespace dslaunch
