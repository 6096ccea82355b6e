#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "worker/ddp/options.h"
#include "worker/ddp/unet.h"
#include "worker/engine/safetensors.h"

namespace dslaunch::worker::ddp {

/// A moment of a training run.
struct Snapshot {
  std::int64_t step;
  NamedTensors raw;
  NamedTensors averaged;
  bool is_demo = false;
};

/// Named like the reference's .pt file, and like it divided into `net_model` and `ema_model`.
[[nodiscard]] std::filesystem::path SnapshotPath(const std::filesystem::path& folder,
                                                 const std::string& model, std::int64_t step);
void SaveSnapshot(const Snapshot& snapshot, const std::filesystem::path& path);

/// Throws a UsageError if a new run in `folder` would overwrite weights, other than a demo's.
void RequireNoEarlierRun(const std::filesystem::path& folder, const std::string& model);

struct LoadedModel {
  std::unique_ptr<UNet> net;  ///< On the CPU, in evaluation mode.
  UNetShape shape;
  std::string origin;  ///< In words.
};

/// Reads a snapshot, a checkpoint or a plain state_dict, and tells the shape from the tensors.
/// Every error is a Failure that names the file.
[[nodiscard]] LoadedModel LoadModel(const ModelChoice& choice);

/// Writes a plain state_dict, but not over a snapshot or a pickle.
void ExportModel(const UNet& net, const std::filesystem::path& path);

/// The SHA-256 of the tensors' row-major bytes, in the order of their names.
[[nodiscard]] std::string Digest(const NamedTensors& tensors);

}  // namespace dslaunch::worker::ddp
