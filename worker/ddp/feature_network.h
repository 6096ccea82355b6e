#pragma once

#include <ATen/core/Tensor.h>
#include <torch/csrc/jit/api/module.h>

#include <cstdint>
#include <filesystem>
#include <string>

#include "worker/ddp/options.h"

namespace dslaunch::worker::ddp {

/// The file of the network that the flags ask for, downloaded first if they allow it. Processes
/// that share a cache take turns, so one downloads.
[[nodiscard]] std::filesystem::path ProvideFeatureNetwork(const FidOptions& options, bool draw_bar);

/// A TorchScript module that turns N x 3 x 32 x 32 floats from 0 to 255 into features.
class FeatureNetwork {
 public:
  /// Tries the network out. Throws a Failure that names the file.
  FeatureNetwork(std::filesystem::path path, c10::Device device);

  /// N x Size(), for N images of bytes.
  [[nodiscard]] at::Tensor Features(const at::Tensor& pixels);

  [[nodiscard]] std::int64_t Size() const { return size_; }
  [[nodiscard]] const std::string& Sha256() const { return sha256_; }

  /// Whether this is, byte for byte, the Inception network that published FIDs come from.
  [[nodiscard]] bool IsStandard() const;

 private:
  std::filesystem::path path_;
  std::string sha256_;
  torch::jit::Module module_;
  torch::jit::Kwargs keywords_;
  std::int64_t size_ = 0;
};

}  // namespace dslaunch::worker::ddp
