#include "launcher/model/placement/visible_gpus.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "launcher/base/text.h"
#include "launcher/model/placement/source.h"

namespace dslaunch {

std::optional<std::vector<std::string>> DeviceList(const Environment& environment,
                                                   std::string_view variable) {
  const auto found = environment.find(variable);
  if (found == environment.end()) return std::nullopt;
  std::vector<std::string> names;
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

VisibleGpus::VisibleGpus(const std::vector<Gpu>& gpus, const Environment& environment)
    : gpus_(&gpus), numbered_(gpus.size()), inherited_(DeviceList(environment, kCudaDevices)) {
  std::iota(numbered_.begin(), numbered_.end(), 0);
  if (IsAmd()) ApplyRocmVariables(environment);
  if (!inherited_) {
    OfferAll();
    return;
  }
  given_ = *inherited_;
  // Where the driver shows nothing (Jetson, some containers) the list is taken at its word.
  if (gpus.empty()) return;
  const auto is_absent = [&](const std::string& name) {
    return !name.starts_with("MIG-") && !Find(name);
  };
  given_.erase(std::ranges::find_if(given_, is_absent), given_.end());
}

// ROCR_VISIBLE_DEVICES renumbers the GPUs. HIP's variable, or else CUDA's, then picks among them.
void VisibleGpus::ApplyRocmVariables(const Environment& environment) {
  const std::optional<Names> rocr = DeviceList(environment, "ROCR_VISIBLE_DEVICES");
  if (rocr) {
    std::vector<std::size_t> left;
    for (const std::string& entry : *rocr) {
      const auto gpu = Find(entry);
      if (!gpu) break;
      left.push_back(*gpu);
    }
    numbered_ = std::move(left);
  }
  if (environment.contains(kHipDevices)) {
    variable_ = kHipDevices;
    inherited_ = DeviceList(environment, kHipDevices);
  }
  // Slurm puts one list in each of the variables, and does not mean it to apply twice.
  if (rocr && rocr == inherited_) {
    inherited_.reset();
    must_be_named_ = true;
  }
}

// Left to itself, CUDA sees no whole GPU on a node that has a MIG instance.
void VisibleGpus::OfferAll() {
  const bool has_mig = std::ranges::any_of(*gpus_, &Gpu::is_partitioned);
  must_be_named_ = must_be_named_ || has_mig;
  for (std::size_t number = 0; number < numbered_.size(); ++number) {
    const Gpu& gpu = (*gpus_)[numbered_[number]];
    if (gpu.is_partitioned) continue;
    given_.push_back(has_mig && !gpu.uuid.empty() ? gpu.uuid : std::to_string(number));
  }
  if (!given_.empty()) return;
  for (const Gpu& gpu : *gpus_) std::ranges::copy(gpu.instances, std::back_inserter(given_));
}

bool VisibleGpus::IsMixed() const {
  std::set<std::string_view> models;
  for (const Gpu& gpu : *gpus_) {
    if (!gpu.name.empty()) models.insert(gpu.name);
  }
  return models.size() > 1;
}

std::optional<std::size_t> VisibleGpus::Find(std::string_view entry) const {
  if (const auto number = ParseNumber<std::size_t>(entry)) {
    return *number < numbered_.size() ? std::optional(numbered_[*number]) : std::nullopt;
  }
  const auto is_meant = [&](const std::string& uuid) { return uuid.starts_with(entry); };
  for (const std::size_t index : numbered_) {
    const Gpu& gpu = (*gpus_)[index];
    if (is_meant(gpu.uuid) || std::ranges::any_of(gpu.instances, is_meant)) return index;
  }
  return std::nullopt;
}

bool VisibleGpus::IsMigInstance(std::string_view entry) const {
  const auto index = Find(entry);
  return entry.starts_with("MIG-") || (index && (*gpus_)[*index].is_partitioned);
}

std::string VisibleGpus::Describe() const {
  const bool is_mig = !given_.empty() && IsMigInstance(given_.front());
  const std::string count = Count(given_.size(), is_mig ? "MIG instance" : "GPU");
  if (!inherited_) return given_.empty() ? "no GPU was found" : "the node has " + count;
  if (inherited_->empty()) return fmt::format("{} hides every GPU", variable_);
  std::string text = fmt::format("{}={} gives {}", variable_, fmt::join(*inherited_, ","), count);
  if (given_.size() < inherited_->size()) {
    text += fmt::format(" (the node has no GPU {})", (*inherited_)[given_.size()]);
  }
  return text;
}

}  // namespace dslaunch
