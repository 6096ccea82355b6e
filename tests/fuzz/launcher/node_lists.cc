// The input is read as each kind of compact list, and as the output of scontrol.

#include <fmt/ranges.h>

#include <functional>

#include "launcher/base/text.h"
#include "launcher/command/flags/slurm_allocation.h"
#include "launcher/model/placement/lists.h"
#include "tests/fuzz/launcher/checks.h"

namespace dslaunch::fuzz {
namespace {

template <typename Expand>
auto CheckList(std::string_view input, Expand expand, std::size_t limit) {
  auto items = UnlessRefused([&] { return expand(input, "list"); });
  if (items) {
    Require(!items->empty() && items->size() <= limit, "a list is within its limit");
    Require(items->size() > 100 || expand(fmt::to_string(fmt::join(*items, ",")), "again") == items,
            "a list that is written out expands to itself");
  }
  return items;
}

void FuzzNodeLists(std::string_view input) {
  if (const auto names = CheckList(input, ExpandNodeList, kMaxHosts)) {
    for (const std::string& name : *names) CheckHostName(name);
  }
  CheckList(input, ExpandCounts, kMaxHosts);
  if (const auto cores = CheckList(input, ParseCoreList, kMaxCpus)) {
    Require(std::ranges::adjacent_find(*cores, std::greater_equal()) == cores->end(),
            "cores ascend");
    Require(ParseCoreList(FormatRanks(*cores), "again") == cores, "cores survive being compacted");
  }

  const GpusByNode gpus = ParseAllocatedGpus(7, input);
  Require(gpus.size() <= kMaxHosts, "an allocation is within the limit of hosts");
  for (const auto& [name, count] : gpus) CheckHostName(name);
}

const bool kNodeLists = Register("node_lists", FuzzNodeLists);

}  // namespace
}  // namespace dslaunch::fuzz
