#include "launcher/model/placement/devices.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/model/placement/limits.h"
#include "launcher/model/placement/visible_gpus.h"

namespace dslaunch {
namespace {

using Request = v1::RankRequest;
using Names = std::vector<std::string>;

constexpr const char* kDeviceOrder = "CUDA_DEVICE_ORDER";

bool HasFilter(const Request& request) {
  return !request.included_slots().empty() || !request.excluded_slots().empty();
}

bool BindsNearGpus(const v1::NodeSetup& setup) {
  const v1::CpuBinding::Rule rule = setup.binding().rule();
  return rule != v1::CpuBinding::NONE && rule != v1::CpuBinding::EQUAL_SHARES;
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
        visible_(hardware.gpus, environment),
        given_(visible_.Given()),
        order_(Lookup(environment, kDeviceOrder)) {}

  Devices Choose() {
    if (request_.has_count() && (request_.count() == 0 || request_.count() > kMaxRanks)) {
      throw UsageError(
          fmt::format("a node can run from 1 to {} ranks, not {}", kMaxRanks, request_.count()));
    }
    devices_.gpus = given_;
    devices_.sets_variable = visible_.MustBeNamed();
    devices_.is_amd = visible_.IsAmd();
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
                          visible_.Describe()));
        }
        devices_.rank_count = CountUsableGpus();
        break;
      case Request::EACH_CPU:
        devices_.rank_count = hardware_.cpus.threads;
        break;
      case Request::EACH_GPU_OR_CPU:
        devices_.rank_count = devices_.gpus.empty() ? hardware_.cpus.threads : CountUsableGpus();
        break;
      default:
        FillSlots();
    }
    if (request_.virtual_local_rank()) {
      GiveEachRankOneGpu();
    } else {
      DealOutMigInstances();
    }
    IdentifyCards();
    return std::move(devices_);
  }

 private:
  [[nodiscard]] std::uint32_t GpuCount() const {
    return static_cast<std::uint32_t>(devices_.gpus.size());
  }

  [[nodiscard]] bool HasMigInstance() const {
    return std::ranges::any_of(
        devices_.gpus, [&](const std::string& name) { return visible_.IsMigInstance(name); });
  }

  /// For a job that leaves the count to us. NCCL cannot join MIG instances, so they count as one.
  std::uint32_t CountUsableGpus() {
    if (GpuCount() < 2 || !HasMigInstance() || request_.virtual_local_rank()) return GpuCount();
    devices_.notices.push_back(fmt::format(
        "{}, and NCCL cannot join them, so one rank runs; --virtual-local-rank runs one on each",
        visible_.Describe()));
    return 1;
  }

  /// The filter's slots as positions in `given_`.
  std::vector<std::uint32_t> FilterSlots(std::string_view flag) {
    const auto& named =
        request_.included_slots().empty() ? request_.excluded_slots() : request_.included_slots();
    std::vector<std::uint32_t> slots(named.begin(), named.end());
    if (visible_.HasNone() || slots.back() < given_.size()) return slots;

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
                                   slots.back(), visible_.Describe()));
    }
    std::ranges::sort(positions);
    devices_.notices.push_back(fmt::format("{}, so {} {} is read as GPU numbers, not positions",
                                           visible_.Describe(), flag, fmt::join(slots, ",")));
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
    if (visible_.Inherited() && visible_.HasNone()) return;
    devices_.sets_variable = true;
    for (const std::uint32_t slot : slots_) {
      if (visible_.HasNone()) {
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
    } else if (!visible_.Inherited() && visible_.HasNone() &&
               setup_.dialect() == v1::DIALECT_DEEPSPEED) {
      // deepspeed sets the variable on CPUs too.
      devices_.gpus = Numbered(count);
      devices_.sets_variable = true;
    }
  }

  void TakeFirstGpus() {
    const std::uint32_t count = request_.count();
    if (visible_.HasNone()) {
      devices_.notices.push_back(fmt::format("{}, so --num_gpus {} runs {}", visible_.Describe(),
                                             count, Count(count, "CPU rank")));
    } else if (GpuCount() < count) {
      throw UsageError(fmt::format(
          "--num_gpus {0} is too many: {1}{2}. Ask for fewer, or use --nproc-per-node {0} for {0} "
          "ranks whatever the devices",
          count, visible_.Describe(),
          HasFilter(request_) ? fmt::format(", and the filter leaves {}", GpuCount()) : ""));
    }
    devices_.rank_count = count;
    KeepFirst(count);
  }

  void FillSlots() {
    if (HasFilter(request_)) {
      devices_.rank_count = static_cast<std::uint32_t>(slots_.size());
    } else {
      devices_.rank_count =
          request_.has_count() ? request_.count() : std::max(CountUsableGpus(), 1U);
    }
    if (!visible_.HasNone() && GpuCount() < devices_.rank_count) {
      devices_.notices.push_back(fmt::format("{}, so not every rank has one ({} to run)",
                                             visible_.Describe(),
                                             Count(devices_.rank_count, "rank")));
    }
    KeepFirst(devices_.rank_count);
  }

  void GiveEachRankOneGpu() {
    devices_.one_each = true;
    if (visible_.HasNone()) {
      if (!visible_.Inherited() && devices_.gpus.empty())
        devices_.gpus = Numbered(devices_.rank_count);
    } else if (GpuCount() < devices_.rank_count) {
      throw UsageError(fmt::format("--virtual-local-rank needs a GPU for each of {}, but {}",
                                   Count(devices_.rank_count, "rank"), visible_.Describe()));
    }
  }

  /// A CUDA process can count on seeing only one instance, so it cannot pick its own from a list.
  void DealOutMigInstances() {
    if (devices_.rank_count < 2 || GpuCount() < devices_.rank_count || !HasMigInstance() ||
        request_.rule() == Request::EXACTLY || request_.rule() == Request::EACH_CPU) {
      return;
    }
    devices_.one_each = true;
    devices_.notices.emplace_back("each rank sees only its own MIG instance, as local rank 0");
  }

  /// Among different models CUDA's numbers go fastest first, and the driver's by PCI address. We
  /// change CUDA's only where it matters which card is which, and the user has not relied on them.
  void IdentifyCards() {
    bool knows_numbers = !visible_.IsMixed() || order_ == "PCI_BUS_ID";
    const bool has_failure =
        std::ranges::any_of(hardware_.gpus, [](const Gpu& gpu) { return !gpu.failure.empty(); });
    if (!knows_numbers && !order_ && !visible_.Inherited() &&
        (HasFilter(request_) || BindsNearGpus(setup_) || has_failure)) {
      knows_numbers = devices_.needs_pci_order = true;
      devices_.notices.push_back(
          fmt::format("the GPUs differ, so {}=PCI_BUS_ID is set to number them as nvidia-smi does",
                      kDeviceOrder));
    }
    if (!knows_numbers && BindsNearGpus(setup_)) {
      devices_.notices.push_back(fmt::format(
          "the GPUs differ, so a number does not say which is meant; name them by UUID, or set "
          "{}=PCI_BUS_ID",
          kDeviceOrder));
    }
    for (const std::string& name : devices_.gpus) {
      const bool is_known = knows_numbers || !ParseNumber<std::uint32_t>(name);
      const auto card = is_known ? visible_.Find(name) : std::nullopt;
      devices_.cards.push_back(card);
      if (card && !hardware_.gpus[*card].failure.empty()) {
        throw std::runtime_error(fmt::format(
            "GPU {} has failed: {}. See nvidia-smi, or leave it out with --exclude or {}", name,
            hardware_.gpus[*card].failure, kCudaDevices));
      }
    }
  }

  const v1::NodeSetup& setup_;
  const Request& request_;
  const Hardware& hardware_;
  VisibleGpus visible_;
  const Names& given_;
  std::optional<std::string> order_;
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
  if (const auto list = DeviceList(environment, kCudaDevices); list && list->empty()) return false;
  const Request& request = setup.ranks();
  return (request.rule() != Request::EXACTLY && request.rule() != Request::EACH_CPU) ||
         HasFilter(request) || BindsNearGpus(setup);
}

Devices ChooseDevices(const v1::NodeSetup& setup, const Environment& environment,
                      const Hardware& hardware) {
  return DeviceChooser(setup, environment, hardware).Choose();
}

Environment DeviceVariables(const Devices& devices, std::uint32_t local_rank) {
  Environment variables;
  if (devices.needs_pci_order) variables[kDeviceOrder] = "PCI_BUS_ID";
  const bool has_own = devices.one_each && local_rank < devices.gpus.size();
  if (!has_own && !devices.sets_variable) return variables;
  const std::string list =
      has_own ? devices.gpus[local_rank] : fmt::to_string(fmt::join(devices.gpus, ","));
  variables.emplace(kCudaDevices, list);
  if (devices.is_amd) variables.emplace(kHipDevices, list);
  return variables;
}

}  // namespace dslaunch
