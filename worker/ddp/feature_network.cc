#include "worker/ddp/feature_network.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <utility>

#include "worker/base/errors.h"
#include "worker/base/system.h"
#include "worker/data/cache.h"
#include "worker/data/download.h"
#include "worker/data/image_set.h"
#include "worker/data/sha256.h"
#include "worker/ddp/npz.h"

namespace dslaunch::worker::ddp {
namespace {

constexpr const char* kInceptionUrl =
    "https://nvlabs-fi-cdn.nvidia.com/stylegan2-ada-pytorch/pretrained/metrics/"
    "inception-2015-12-05.pt";
constexpr const char* kInceptionSha256 =
    "f58cb9b6ec323ed63459aa4fb441fe750cfe39fafad6da5cb504a16f19e958f4";
constexpr std::uint64_t kMaxNetworkSize = 8'000'000'000;

/// LibTorch's message, without its C++ stack.
std::string Reason(const std::exception& error) {
  const auto* own = dynamic_cast<const c10::Error*>(&error);
  return own != nullptr ? own->what_without_backtrace() : error.what();
}

}  // namespace

std::filesystem::path ProvideFeatureNetwork(const FidOptions& options, bool draw_bar) {
  if (!options.feature_network.empty()) return options.feature_network;
  const std::string sha256 =
      options.feature_sha256.empty() ? kInceptionSha256 : options.feature_sha256;
  const std::string name = fmt::format("features-{:.16}.pt", sha256);
  if (const auto cache = FindCache(); cache && exists(*cache / name)) return *cache / name;
  if (!options.download) {
    throw UsageError(
        "fid needs a feature network: add --download for the standard Inception network (96 MB, "
        "once), or give --feature-network FILE");
  }

  const Download download{.url = options.feature_url.empty() ? kInceptionUrl : options.feature_url,
                          .checksum = {.kind = Checksum::Kind::kSha256, .hex = sha256},
                          .max_size = kMaxNetworkSize,
                          .target = MakeCache() / name};
  const FileLock lock(download.target.parent_path() / ".features.lock", [] {});
  FetchUnlessThere(download, draw_bar, "--feature-url URL");
  return download.target;
}

FeatureNetwork::FeatureNetwork(std::filesystem::path path, c10::Device device)
    : path_(std::move(path)), sha256_(Sha256OfFile(path_)) {
  try {
    module_ = torch::jit::load(path_.string(), device);
    module_.eval();
    // Without this keyword, the standard network returns class probabilities.
    const c10::FunctionSchema& schema = module_.get_method("forward").function().getSchema();
    if (schema.argumentIndexWithName("return_features")) keywords_["return_features"] = true;
  } catch (const std::exception& error) {
    throw Failure(
        fmt::format("{} is not a network from torch.jit.save: {}", path_.string(), Reason(error)));
  }
  const at::Tensor noise = at::rand({2, ImageSet::kChannels, ImageSet::kSide, ImageSet::kSide});
  size_ = Features((noise * 255).to(device, at::kByte)).size(1);
  if (size_ < 1 || size_ > kMaxFeatures) {
    throw Failure(fmt::format("{} gives {} features for an image, and the limit is {}",
                              path_.string(), size_, kMaxFeatures));
  }
}

at::Tensor FeatureNetwork::Features(const at::Tensor& pixels) {
  const at::NoGradGuard no_grad;
  // The optimiser would compile kernels for each new batch size, if a compiler is there at all.
  const torch::jit::GraphOptimizerEnabledGuard as_written(false);
  try {
    const at::Tensor features = module_.forward({pixels.to(at::kFloat)}, keywords_).toTensor();
    if (features.dim() < 2 || features.size(0) != pixels.size(0)) {
      throw Failure("it must return a row of features for each image");
    }
    if (!features.isfinite().all().item<bool>()) throw Failure("its features are not finite");
    return features.flatten(1);
  } catch (const std::exception& error) {
    throw Failure(fmt::format("{} failed on {} x 3 x 32 x 32 floats: {}", path_.string(),
                              pixels.size(0), Reason(error)));
  }
}

bool FeatureNetwork::IsStandard() const { return sha256_ == kInceptionSha256; }

}  // namespace dslaunch::worker::ddp
