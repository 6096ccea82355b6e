#include "launcher/model/diagnosis/error_details.h"

#include <absl/strings/match.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "launcher/base/text.h"
#include "launcher/model/diagnosis/final_words.h"

namespace dslaunch {
namespace {

std::optional<std::uint32_t> NumberBehind(std::string_view line, std::string_view label) {
  const std::size_t at = line.find(label);
  if (at == std::string_view::npos) return std::nullopt;
  line.remove_prefix(at + label.size());
  return ParseNumber<std::uint32_t>(line.substr(0, line.find_first_not_of("0123456789")));
}

std::string DescribeHolder(const v1::NodeFacts::GpuHolder& holder) {
  std::string text;
  if (holder.has_rank()) {
    text = fmt::format("rank {} of this job (pid {})", holder.rank(), holder.pid());
  } else if (holder.name().empty()) {
    text = fmt::format("pid {} (not visible from here, so perhaps a rank)", holder.pid());
  } else {
    text = fmt::format("pid {} ({}, user {})", holder.pid(), holder.name(), holder.user());
  }
  return holder.memory_bytes() == 0 ? text : text + " with " + FormatBytes(holder.memory_bytes());
}

struct InterfaceChoice {
  std::string_view library;
  std::string_view variable;
  std::string_view value;

  [[nodiscard]] bool Is(std::string_view interface) const {
    // NCCL takes a leading '=' to ask for an exact match.
    return !interface.empty() && value.substr(value.starts_with('=') ? 1 : 0) == interface;
  }
};

std::string SuggestInterface(const InterfaceChoice& choice, std::string_view line,
                             const std::string& working) {
  const bool is_missing = HoldsOneOf(line, "interface found|Unable to find address|AF_INET");
  const bool is_unreachable = HoldsOneOf(line, "No route to host|Network is unreachable");
  const bool is_one_machine = working == "lo";
  // A peer that has died refuses connections too.
  if (is_one_machine && !is_missing && !is_unreachable) return "";
  if (choice.Is(working)) {
    if (!is_missing && !is_unreachable && !HoldsOneOf(line, "to 127.|[127.")) return "";
    return fmt::format(
        "{} could not connect, although it was started with {}={}, which works for dslaunch. See "
        "whether the script changes that variable, and look for a firewall.",
        choice.library, choice.variable, choice.value);
  }
  const std::string problem = fmt::format(
      "{} {} ({} is {}).", choice.library,
      is_missing ? "found no network interface to use" : "may be using the wrong network interface",
      choice.variable, choice.value.empty() ? std::string_view("not set") : choice.value);
  if (working.empty()) {
    return fmt::format(
        "{} Set it to the one that reaches the other nodes; `ip -br addr` lists them.", problem);
  }
  return fmt::format("{} {} {}: set {}={}.", problem,
                     is_one_machine ? "The job is on one machine, so it can use"
                                    : "dslaunch found that this node reaches the others by",
                     working, choice.variable, working);
}

}  // namespace

std::string NameRanksOnOneGpu(std::string_view line, const v1::NodeFacts& node) {
  const auto one = NumberBehind(line, ": rank ");
  const auto other = NumberBehind(line, " and rank ");
  const std::string who = one && other
                              ? fmt::format("Ranks {} and {} of a process group use the same GPU",
                                            std::min(*one, *other), std::max(*one, *other))
                              : "Two ranks use the same GPU";
  const auto gpus = static_cast<std::size_t>(node.gpus_size());
  if (gpus > 0 && gpus < node.ranks_with_these_gpus()) {
    return fmt::format("{}, which NCCL refuses. The node runs {} on {}: start fewer, or use Gloo.",
                       who, Count(node.ranks_with_these_gpus(), "rank"), Count(gpus, "GPU"));
  }
  return who +
         ", which NCCL refuses. Usually the script lacks "
         "torch.cuda.set_device(int(os.environ[\"LOCAL_RANK\"])) before its first collective.";
}

std::string NameGpuHolders(std::string_view line, const v1::NodeFacts& node) {
  // PyTorch's allocator names the GPU by CUDA's number; the libraries name none.
  std::optional<std::uint32_t> ordinal = NumberBehind(line, "GPU ");
  if (node.gpus_size() == 1) ordinal = 0;
  const bool is_known =
      node.gpus_are_in_cuda_order() && ordinal && std::cmp_less(*ordinal, node.gpus_size());
  std::vector<std::string> sentences;
  bool has_rank = false;
  for (int place = 0; place < node.gpus_size(); ++place) {
    if (is_known && std::cmp_not_equal(place, *ordinal)) continue;
    std::vector<std::string> holders;
    for (const v1::NodeFacts::GpuHolder& holder : node.gpus(place).holders()) {
      // On some other GPU, a rank is where it should be.
      if (!is_known && (holder.has_rank() || holder.name().empty())) continue;
      has_rank = has_rank || holder.has_rank();
      holders.push_back(DescribeHolder(holder));
    }
    if (holders.empty()) continue;
    sentences.push_back(fmt::format("GPU {}{} is also held by {}.", node.gpus(place).index(),
                                    is_known ? "" : ", which it could use,",
                                    fmt::join(holders, ", ")));
  }
  if (has_rank) {
    sentences.emplace_back(
        "If each rank should have its own, call torch.cuda.set_device with LOCAL_RANK first, and "
        "give torch.load a map_location.");
  }
  if (sentences.empty()) return "Look in nvidia-smi for another process on that GPU.";
  return fmt::to_string(fmt::join(sentences, "\n"));
}

std::string QuoteAssertion(std::string_view line, const v1::NodeFacts& /*node*/) {
  return absl::StrContains(line, "Assertion `") ? fmt::format("The kernel said: {}", Trim(line))
                                                : "";
}

std::string NameShmSize(std::string_view /*line*/, const v1::NodeFacts& node) {
  if (node.shm_bytes() == 0) return "";
  return fmt::format("Its size is {}, of which {} is free now.", FormatBytes(node.shm_bytes()),
                     FormatBytes(node.shm_free_bytes()));
}

std::string NameDriverVersion(std::string_view /*line*/, const v1::NodeFacts& node) {
  if (node.driver_version().empty()) return "";
  return fmt::format("The running driver is version {}.", node.driver_version());
}

std::string SuggestNcclInterface(std::string_view line, const v1::NodeFacts& node) {
  return SuggestInterface({"NCCL", "NCCL_SOCKET_IFNAME", node.nccl_interface()}, line,
                          node.interface());
}

std::string SuggestGlooInterface(std::string_view line, const v1::NodeFacts& node) {
  return SuggestInterface({"Gloo", "GLOO_SOCKET_IFNAME", node.gloo_interface()}, line,
                          node.interface());
}

}  // namespace dslaunch
