#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "dslaunch/v1/setup.pb.h"
#include "launcher/base/types.h"
#include "launcher/model/placement/hardware.h"

namespace dslaunch {

/// How many ranks one node runs, and what they see.
struct Devices {
  std::uint32_t rank_count = 0;
  /// The GPUs that the ranks see, as CUDA_VISIBLE_DEVICES spells them. Empty if there are none,
  /// or if nobody looked.
  std::vector<std::string> gpus;
  /// Whether CUDA_VISIBLE_DEVICES is set to `gpus`, or left as it was inherited.
  bool sets_variable = false;
  /// Which of Hardware::gpus each of `gpus` is, where that is known.
  std::vector<std::optional<std::size_t>> cards;
  /// Each rank sees only its own of `gpus`, as local rank 0.
  bool one_each = false;
  bool is_amd = false;
  /// CUDA must be told to number the GPUs as the driver does.
  bool needs_pci_order = false;
  /// In words that do not name the node.
  std::vector<std::string> notices;
};

/// The rank count, if it is the same on any hardware.
[[nodiscard]] std::optional<std::uint32_t> FixedRankCount(const v1::RankRequest& request);

/// Whether ChooseDevices or CPU binding would look at Hardware::gpus. Asking the driver is slow.
[[nodiscard]] bool NeedsGpus(const v1::NodeSetup& setup, const Environment& environment);

/// `environment` is the node's, after the setup's variables. Slot N is the Nth GPU that its
/// CUDA_VISIBLE_DEVICES leaves. Throws UsageError if the node lacks what the setup asks for, and
/// std::runtime_error if a chosen GPU has failed.
[[nodiscard]] Devices ChooseDevices(const v1::NodeSetup& setup, const Environment& environment,
                                    const Hardware& hardware);

/// The variables that show the rank with that place on its node its devices.
[[nodiscard]] Environment DeviceVariables(const Devices& devices, std::uint32_t local_rank);

}  // namespace dslaunch
