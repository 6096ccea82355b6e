#include "launcher/placement/devices.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"
#include "launcher/placement/limits.h"
#include "launcher/placement/source.h"

namespace dslaunch {
namespace {

using Request = v1::RankRequest;
using Names = std::vector<std::string>;

constexpr std::string_view kVariable = "CUDA_VISIBLE_DEVICES";

bool HasFilter(const Request& request) {
  return !request.included_slots().empty() || !request.excluded_slots().empty();
}

/// The inherited list, if there is one. As in CUDA, it ends at the first entry that is not a
/// device, so "", "-1" and Slurm's "NoDevFiles" hide every GPU.
std::optional<Names> InheritedList(const Environment& environment) {
  const auto found = environment.find(kVariable);
  if (found == environment.end()) return std::nullopt;
  Names names;
  for (const std::string_view piece : Split(found->second, ',')) {
    const std::string_view entry = Trim(piece);
    if (!ParseNumber<std::uint32_t>(entry) && !entry.starts_with("GPU-") &&
        !entry.starts_with("MIG-")) {
      break;
    }
    names.emplace_back(entry);
  }
  return names;
}

Names Numbered(std::size_t count) {
  Names names;
  for (std::size_t i = 0; i < count; ++i) names.push_back(std::to_string(i));
  return names;
}

class DeviceChooser {
 public:
  DeviceChooser(const v1::NodeSetup& setup, const Environment& environment,
                const Hardware& hardware)
      : setup_(setup),
        request_(setup.ranks()),
        hardware_(hardware),
        inherited_(InheritedList(environment)),
        given_(inherited_ ? *inherited_ : Numbered(hardware.gpus.size())) {
    // Where NVML sees nothing (AMD, Jetson, some containers) the list is taken at its word.
    if (hardware.gpus.empty()) return;
    const auto is_absent = [&](const std::string& name) {
      return !name.starts_with("MIG-") && !FindGpu(name, hardware.gpus);
    };
    given_.erase(std::ranges::find_if(given_, is_absent), given_.end());
  }

  Devices Choose() {
    if (request_.has_count() && (request_.count() == 0 || request_.count() > kMaxRanks)) {
      throw UsageError(
          fmt::format("a node can run from 1 to {} ranks, not {}", kMaxRanks, request_.count()));
    }
    devices_.gpus = given_;
    if (HasFilter(request_)) ApplyFilter();
    switch (request_.rule()) {
      case Request::FIRST_GPUS:
        TakeFirstGpus();
        break;
      case Request::EXACTLY:
        devices_.rank_count = request_.count();
        break;
      case Request::EACH_GPU:
        if (devices_.gpus.empty()) {
          throw UsageError(
              fmt::format("--nproc-per-node gpu needs a GPU, but {}; give a number of "
                          "ranks instead",
                          DescribeGiven()));
        }
        devices_.rank_count = GpuCount();
        break;
      case Request::EACH_CPU:
        devices_.rank_count = hardware_.cpus.threads;
        break;
      case Request::EACH_GPU_OR_CPU:
        devices_.rank_count = devices_.gpus.empty() ? hardware_.cpus.threads : GpuCount();
        break;
      default:
        FillSlots();
    }
    if (request_.virtual_local_rank()) GiveEachRankOneGpu();
    CheckHealth();
    return std::move(devices_);
  }

 private:
  [[nodiscard]] std::uint32_t GpuCount() const {
    return static_cast<std::uint32_t>(devices_.gpus.size());
  }

  /// The machine has none, or the user hid them all on purpose.
  [[nodiscard]] bool HasNoGpu() const {
    return inherited_ ? inherited_->empty() : hardware_.gpus.empty();
  }

  [[nodiscard]] std::string DescribeGiven() const {
    if (!inherited_) {
      return given_.empty() ? "no GPU was found"
                            : fmt::format("the node has {}", Count(given_.size(), "GPU"));
    }
    if (inherited_->empty()) return fmt::format("{} hides every GPU", kVariable);
    std::string text = fmt::format("{}={} gives {}", kVariable, fmt::join(*inherited_, ","),
                                   Count(given_.size(), "GPU"));
    if (given_.size() < inherited_->size()) {
      text += fmt::format(" (the node has no GPU {})", (*inherited_)[given_.size()]);
    }
    return text;
  }

  /// The filter's slots as positions in `given_`.
  std::vector<std::uint32_t> FilterSlots(std::string_view flag) {
    const auto& named =
        request_.included_slots().empty() ? request_.excluded_slots() : request_.included_slots();
    std::vector<std::uint32_t> slots(named.begin(), named.end());
    if (HasNoGpu() || slots.back() < given_.size()) return slots;

    // deepspeed reads slots as the machine's own numbers. Where only that reading fits, follow it.
    std::vector<std::uint32_t> positions;
    for (const std::uint32_t slot : slots) {
      const auto found = std::ranges::find(given_, std::to_string(slot));
      if (found != given_.end()) {
        positions.push_back(static_cast<std::uint32_t>(found - given_.begin()));
      }
    }
    if (positions.size() < slots.size()) {
      if (request_.included_slots().empty() && slots.back() < SlotCount()) return slots;
      throw UsageError(fmt::format("{} names slot {}, but {}, and slots count from 0", flag,
                                   slots.back(), DescribeGiven()));
    }
    std::ranges::sort(positions);
    devices_.notices.push_back(fmt::format("{}, so {} {} is read as GPU numbers, not positions",
                                           DescribeGiven(), flag, fmt::join(slots, ",")));
    return positions;
  }

  [[nodiscard]] std::uint32_t SlotCount() const {
    if (request_.rule() == Request::SLOTS && request_.has_count()) return request_.count();
    return std::max(static_cast<std::uint32_t>(given_.size()), 1U);
  }

  void ApplyFilter() {
    if (request_.included_slots().empty()) {
      const std::vector<std::uint32_t> excluded = FilterSlots("--exclude");
      if (excluded.back() >= SlotCount()) {
        throw UsageError(fmt::format("--exclude names slot {}, but there is only {}",
                                     excluded.back(), Count(SlotCount(), "slot")));
      }
      slots_.resize(SlotCount());
      std::iota(slots_.begin(), slots_.end(), 0U);
      std::erase_if(slots_,
                    [&](std::uint32_t slot) { return std::ranges::binary_search(excluded, slot); });
      if (slots_.empty()) throw UsageError("--exclude leaves no slot");
    } else {
      slots_ = FilterSlots("--include");
      if (request_.rule() == Request::SLOTS && request_.has_count() &&
          slots_.back() >= request_.count()) {
        devices_.notices.push_back(
            fmt::format("--include names slot {}, beyond the hostfile's slots={}; using it anyway",
                        slots_.back(), request_.count()));
      }
    }
    devices_.gpus.clear();
    if (inherited_ && inherited_->empty()) return;
    devices_.sets_variable = true;
    for (const std::uint32_t slot : slots_) {
      if (HasNoGpu()) {
        devices_.gpus.push_back(std::to_string(slot));
      } else if (slot < given_.size()) {
        devices_.gpus.push_back(given_[slot]);
      }
    }
  }

  void KeepFirst(std::uint32_t count) {
    if (!devices_.gpus.empty()) {
      devices_.gpus.resize(std::min(count, GpuCount()));
      devices_.sets_variable = true;
    } else if (!inherited_ && HasNoGpu() && setup_.dialect() == v1::DIALECT_DEEPSPEED) {
      // deepspeed sets the variable on CPUs too.
      devices_.gpus = Numbered(count);
      devices_.sets_variable = true;
    }
  }

  void TakeFirstGpus() {
    const std::uint32_t count = request_.count();
    if (HasNoGpu()) {
      devices_.notices.push_back(fmt::format("{}, so --num_gpus {} runs {}", DescribeGiven(), count,
                                             Count(count, "CPU rank")));
    } else if (GpuCount() < count) {
      throw UsageError(fmt::format(
          "--num_gpus {0} is too many: {1}{2}. Ask for fewer, or use --nproc-per-node {0} for {0} "
          "ranks whatever the devices",
          count, DescribeGiven(),
          HasFilter(request_) ? fmt::format(", and the filter leaves {}", GpuCount()) : ""));
    }
    devices_.rank_count = count;
    KeepFirst(count);
  }

  void FillSlots() {
    devices_.rank_count =
        HasFilter(request_) ? static_cast<std::uint32_t>(slots_.size()) : SlotCount();
    if (!HasNoGpu() && GpuCount() < devices_.rank_count) {
      devices_.notices.push_back(fmt::format("{}, so not every rank has one ({} to run)",
                                             DescribeGiven(), Count(devices_.rank_count, "rank")));
    }
    KeepFirst(devices_.rank_count);
  }

  void GiveEachRankOneGpu() {
    if (HasNoGpu()) {
      if (!inherited_ && devices_.gpus.empty()) devices_.gpus = Numbered(devices_.rank_count);
    } else if (GpuCount() < devices_.rank_count) {
      throw UsageError(fmt::format("--virtual-local-rank needs a GPU for each of {}, but {}",
                                   Count(devices_.rank_count, "rank"), DescribeGiven()));
    }
  }

  void CheckHealth() const {
    for (const std::string& name : devices_.gpus) {
      const auto index = FindGpu(name, hardware_.gpus);
      if (index && !hardware_.gpus[*index].failure.empty()) {
        throw std::runtime_error(fmt::format(
            "GPU {} has failed: {}. See nvidia-smi, or leave it out with --exclude or {}", name,
            hardware_.gpus[*index].failure, kVariable));
      }
    }
  }

  const v1::NodeSetup& setup_;
  const Request& request_;
  const Hardware& hardware_;
  std::optional<Names> inherited_;
  Names given_;                       ///< The GPUs that the user may use.
  std::vector<std::uint32_t> slots_;  ///< What a filter leaves.
  Devices devices_;
};

}  // namespace

std::optional<std::uint32_t> FixedRankCount(const Request& request) {
  if (request.rule() == Request::FIRST_GPUS || request.rule() == Request::EXACTLY) {
    return request.count();
  }
  if (request.rule() != Request::SLOTS) return std::nullopt;
  if (!request.included_slots().empty()) {
    return static_cast<std::uint32_t>(request.included_slots().size());
  }
  if (!request.has_count()) return std::nullopt;
  return request.count() - static_cast<std::uint32_t>(request.excluded_slots().size());
}

bool NeedsGpus(const v1::NodeSetup& setup, const Environment& environment) {
  if (const auto list = InheritedList(environment); list && list->empty()) return false;
  const Request& request = setup.ranks();
  const v1::CpuBinding::Rule binding = setup.binding().rule();
  return (request.rule() != Request::EXACTLY && request.rule() != Request::EACH_CPU) ||
         HasFilter(request) ||
         (binding != v1::CpuBinding::NONE && binding != v1::CpuBinding::EQUAL_SHARES);
}

Devices ChooseDevices(const v1::NodeSetup& setup, const Environment& environment,
                      const Hardware& hardware) {
  return DeviceChooser(setup, environment, hardware).Choose();
}

std::optional<std::size_t> FindGpu(std::string_view entry, const std::vector<Gpu>& gpus) {
  if (const auto number = ParseNumber<std::size_t>(entry)) {
    return *number < gpus.size() ? number : std::nullopt;
  }
  const auto found =
      std::ranges::find_if(gpus, [&](const Gpu& gpu) { return gpu.uuid.starts_with(entry); });
  if (found == gpus.end()) return std::nullopt;
  return static_cast<std::size_t>(found - gpus.begin());
}

}  // namespace dslaunch
