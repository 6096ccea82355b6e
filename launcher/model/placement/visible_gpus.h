#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/base/types.h"
#include "launcher/model/placement/hardware.h"

namespace dslaunch {

inline constexpr std::string_view kCudaDevices = "CUDA_VISIBLE_DEVICES";
inline constexpr std::string_view kHipDevices = "HIP_VISIBLE_DEVICES";

/// The entries of such a variable, if it is set. As in CUDA, they end at the first that is not a
/// device, so "", "-1" and Slurm's "NoDevFiles" hide every GPU.
[[nodiscard]] std::optional<std::vector<std::string>> DeviceList(const Environment& environment,
                                                                 std::string_view variable);

/// Which of a node's GPUs its variables leave to a job, by the rules of CUDA or ROCm.
class VisibleGpus {
 public:
  using Names = std::vector<std::string>;

  /// Refers to `gpus`.
  VisibleGpus(const std::vector<Gpu>& gpus, const Environment& environment);

  /// As CUDA_VISIBLE_DEVICES would spell them.
  [[nodiscard]] const Names& Given() const { return given_; }

  /// The user's own list, if there is one.
  [[nodiscard]] const std::optional<Names>& Inherited() const { return inherited_; }

  /// The machine has none, or the user hid them all on purpose.
  [[nodiscard]] bool HasNone() const { return inherited_ ? inherited_->empty() : given_.empty(); }

  /// Whether a rank would see other GPUs than Given, were the variables left as they are.
  [[nodiscard]] bool MustBeNamed() const { return must_be_named_; }

  [[nodiscard]] bool IsAmd() const { return !gpus_->empty() && gpus_->front().is_amd; }

  /// Whether the models differ, so that CUDA's default order need not be the driver's.
  [[nodiscard]] bool IsMixed() const;

  /// Which of the driver's GPUs an entry means, or holds that instance. Numbers are the driver's.
  [[nodiscard]] std::optional<std::size_t> Find(std::string_view entry) const;

  [[nodiscard]] bool IsMigInstance(std::string_view entry) const;

  /// A clause such as "the node has 2 GPUs".
  [[nodiscard]] std::string Describe() const;

 private:
  void ApplyRocmVariables(const Environment& environment);
  void OfferAll();

  const std::vector<Gpu>* gpus_;
  std::vector<std::size_t> numbered_;  ///< The GPU that each number stands for.
  std::string_view variable_ = kCudaDevices;
  std::optional<Names> inherited_;
  Names given_;
  bool must_be_named_ = false;
};

}  // namespace dslaunch
