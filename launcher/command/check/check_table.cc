#include "launcher/command/check/check_table.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <cstdlib>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"
#include "launcher/coordinator/output/safe_text.h"
#include "launcher/coordinator/output/table.h"

namespace dslaunch {
namespace {

std::string ProgramCell(const v1::Checked& found, bool has_program) {
  if (found.plan_exit_status() == exit_status::kNotFound) return "missing";
  if (found.plan_exit_status() == exit_status::kNotExecutable) return "not executable";
  return has_program && found.rank_count() > 0 ? "ok" : "-";
}

TableRow RowOf(const NodeCheck& node, bool has_program) {
  if (!node.checked) return {node.host, "no"};
  const v1::Checked& found = *node.checked;
  return {
      node.host,
      "yes",
      found.version(),
      found.directory_problem().empty() ? "ok" : "missing",
      ProgramCell(found, has_program),
      found.gpu_problem().empty() ? std::to_string(found.gpu_count()) : "failing",
      found.rank_count() > 0 ? std::to_string(found.rank_count()) : "-",
      FormatBytes(found.shm_free_bytes()),
      std::to_string(found.open_file_limit()),
      found.has_locked_memory_limit_bytes() ? FormatBytes(found.locked_memory_limit_bytes())
                                            : "unlimited",
      node.clock_skew_us ? fmt::format("{:+.3f} s", static_cast<double>(*node.clock_skew_us) / 1e6)
                         : "-",
      node.peers_tried == 0
          ? "-"
          : fmt::format("{}/{}", node.peers_tried - node.peers_missed.size(), node.peers_tried)};
}

std::vector<std::string> WarningsOf(const NodeCheck& node) {
  constexpr std::uint64_t kSmallShm = 1U << 30U;
  constexpr std::uint64_t kFewFiles = 4096;
  constexpr std::int64_t kLargeSkewUs = 2'000'000;
  std::vector<std::string> warnings;
  if (!node.checked) return warnings;
  const v1::Checked& found = *node.checked;
  if (found.shm_free_bytes() < kSmallShm) {
    warnings.emplace_back(
        "/dev/shm has under 1 GiB free, which NCCL and data loaders may outgrow; in Docker, pass "
        "--shm-size");
  }
  if (found.open_file_limit() < kFewFiles) {
    warnings.emplace_back("few files may be open at once; raise the hard limit (ulimit -Hn)");
  }
  if (found.gpu_count() > 0 && found.has_locked_memory_limit_bytes()) {
    warnings.emplace_back(
        "locked memory is limited, which breaks NCCL over InfiniBand (ulimit -l)");
  }
  if (!found.gpu_problem().empty() && found.plan_problem().empty()) {
    warnings.push_back(found.gpu_problem());
  }
  if (!found.health().doubt().empty()) warnings.push_back(found.health().doubt());
  if (std::abs(node.clock_skew_us.value_or(0)) > kLargeSkewUs) {
    warnings.emplace_back("its clock is off, so its timestamps will mislead; run NTP");
  }
  return warnings;
}

}  // namespace

std::vector<std::string> ProblemsOf(const NodeCheck& node) {
  std::vector<std::string> problems = {node.failure};
  if (node.checked) {
    problems.push_back(node.checked->directory_problem());
    problems.push_back(node.checked->plan_problem());
    problems.push_back(node.checked->health().failure());
  }
  for (const auto& [peer, why] : node.peers_missed) {
    problems.push_back(fmt::format("cannot reach {}: {}", peer, why));
  }
  std::erase(problems, "");
  return problems;
}

std::string FormatChecks(const std::vector<NodeCheck>& nodes, bool has_program) {
  std::vector<TableRow> rows = {{"HOST", "REACHABLE", "VERSION", "DIRECTORY", "PROGRAM", "GPUS",
                                 "RANKS", "/dev/shm", "FILES", "MEMLOCK", "CLOCK SKEW", "PEERS"}};
  std::string remarks;
  std::size_t bad_nodes = 0;
  for (const NodeCheck& node : nodes) {
    rows.push_back(RowOf(node, has_program));
    const auto remark = [&](std::string_view label, const std::string& text) {
      remarks += fmt::format("{}: {}{}\n", node.host, label,
                             absl::StrReplaceAll(Printable(text), {{"\n", "\n  "}}));
    };
    const std::vector<std::string> problems = ProblemsOf(node);
    if (!problems.empty()) ++bad_nodes;
    for (const std::string& problem : problems) remark("", problem);
    for (const std::string& warning : WarningsOf(node)) remark("warning: ", warning);
  }
  return fmt::format("{}\n{}{} of {} ready\n", FormatTable(rows), remarks, nodes.size() - bad_nodes,
                     Count(nodes.size(), "node"));
}

}  // namespace dslaunch
