#include "launcher/cli/variables.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/cli/redaction.h"
#include "launcher/cli/user_file.h"
#include "launcher/placement/env_file.h"

namespace dslaunch {
namespace {

// In these lists, a final * stands for any ending.
// clang-format off
constexpr auto kForwarded = std::to_array<std::string_view>({
    // Programs, and the Python environment.
    "PATH", "LD_LIBRARY_PATH", "PYTHON*", "VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV",
    "NO_COLOR",
    // Communication.
    "NCCL*", "RCCL_*", "GLOO_*", "UCX*", "UCC_*", "FI_*", "MV2*", "NVSHMEM_*", "CCL_*",
    // Compute.
    "CUDA_*", "CUBLAS_*", "CUDNN_*", "NVIDIA_TF32_OVERRIDE", "NVTE_*", "TRITON_*", "OMP_*", "MKL_*",
    "OPENBLAS_*", "KMP_*",
    // Frameworks and trackers.
    "TORCH_*", "TORCHINDUCTOR_*", "TORCHDYNAMO_*", "PYTORCH_*", "DS_*", "DEEPSPEED_*",
    "ACCELERATE_*", "FSDP_*", "PL_*", "HF_*", "HUGGINGFACE_*", "HUGGING_FACE_*", "TRANSFORMERS_*",
    "TOKENIZERS_*", "WANDB_*", "MLFLOW*", "COMET_*", "NEPTUNE_*", "CLEARML_*",
    // What deepspeed carries for Azure.
    "AZUREML_*", "AML_RUN_ID", "NEBULA_*", "DLTS_JOB_ID", "DLTS_NUM_WORKER", "FC_TASKROLE_NAME",
    "FC_TASK_INDEX", "MASTER_HOST", "LOCAL_HOST",
});

constexpr auto kDeviceVariables = std::to_array<std::string_view>({
    "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
    "CUDA_MPS_*",
});

constexpr auto kRankVariables = std::to_array<std::string_view>({
    "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_SIZE", "LOCAL_WORLD_SIZE", "CROSS_RANK", "CROSS_SIZE",
    "GROUP_RANK", "GROUP_WORLD_SIZE", "ROLE_NAME", "ROLE_RANK", "ROLE_WORLD_SIZE", "MASTER_ADDR",
    "MASTER_PORT",
});
// clang-format on

bool Matches(std::span<const std::string_view> patterns, std::string_view name) {
  return std::ranges::any_of(patterns, [&](std::string_view pattern) {
    return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1))
                                  : name == pattern;
  });
}

v1::Variable MakeVariable(std::string_view name, std::string_view value) {
  v1::Variable variable;
  variable.set_name(name);
  variable.set_value(value);
  return variable;
}

void Forward(const Environment& environment, JobDescription& job) {
  // On this Azure service each node is told its own adapters.
  const bool adapters_differ = environment.contains("AISC_JOB_NAME");
  for (const auto& [name, value] : environment) {
    if (adapters_differ && (name == "NCCL_IB_HCA" || name == "UCX_NET_DEVICES")) continue;
    if (IsForwarded(name)) job.forwarded_variables.push_back(MakeVariable(name, value));
  }
}

/// The one in the home folder, then the one here.
std::vector<std::filesystem::path> FindEnvFiles(const Environment& environment) {
  const auto named = Lookup(environment, "DS_ENV_FILE");
  const std::filesystem::path name = named.value_or(".deepspeed_env");
  std::vector<std::filesystem::path> files;
  if (const auto home = Lookup(environment, "HOME"); home && IsFile(*home / name)) {
    files.push_back(*home / name);
  }
  std::error_code ignored;
  if (IsFile(name) && (files.empty() || !equivalent(files.front(), name, ignored))) {
    files.push_back(name);
  }
  if (named && files.empty()) {
    throw UsageError(fmt::format(
        "DS_ENV_FILE names {}, which is no file here or in the home folder", Quoted(*named)));
  }
  return files;
}

void ReadEnvFiles(Arguments& arguments, const Environment& environment, JobDescription& job) {
  for (const std::filesystem::path& file : FindEnvFiles(environment)) {
    std::set<std::string> skipped;
    for (v1::Variable& variable : ParseEnvFile(ReadUserFile(file, "env file"), file.native())) {
      // Accelerate dumps its whole environment into this file, and deepspeed overwrites these.
      if (Matches(kRankVariables, variable.name()) || variable.name() == "CUDA_VISIBLE_DEVICES") {
        skipped.insert(variable.name());
      } else {
        *job.setup.add_variables() = std::move(variable);
      }
    }
    for (const std::string& name : skipped) {
      arguments.Notice(fmt::format("{} in {} has no effect: flags decide it", name, file.native()));
    }
  }
}

void ReadEnvFlags(Arguments& arguments, const Environment& environment, JobDescription& job) {
  const auto is_name_letter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  for (const Setting& setting : arguments.TakeAll("env")) {
    const std::string name = setting.text.substr(0, setting.text.find('='));
    if (name.empty() || !std::ranges::all_of(name, is_name_letter)) {
      Reject({setting.source, RedactText(setting.text)}, "NAME or NAME=VALUE");
    }
    if (Matches(kRankVariables, name)) {
      arguments.Notice(fmt::format("--env {} has no effect: dslaunch sets it for each rank", name));
    } else if (name != setting.text) {
      *job.setup.add_variables() = MakeVariable(name, setting.text.substr(name.size() + 1));
    } else if (const auto found = environment.find(name); found != environment.end()) {
      *job.setup.add_variables() = MakeVariable(name, found->second);
    } else {
      arguments.Notice(fmt::format("--env {} has no effect: it is not set here", name));
    }
  }
}

/// deepspeed lets the scripts of a multi-node job import from the working directory.
void PutWorkingDirectoryOnPythonPath(const Environment& environment, JobDescription& job) {
  std::string path = job.working_directory.native();
  if (const auto rest = Lookup(environment, "PYTHONPATH")) path += ":" + *rest;
  *job.setup.add_variables() = MakeVariable("PYTHONPATH", path);
}

}  // namespace

bool IsForwarded(std::string_view name) {
  return Matches(kForwarded, name) && !Matches(kDeviceVariables, name);
}

void ReadVariables(Arguments& arguments, const Environment& environment, JobDescription& job) {
  Forward(environment, job);
  // Each peer's dialect reads the file only when that peer would.
  const bool like_deepspeed_cluster = arguments.Peer() == Owner::kDeepSpeed &&
                                      job.method != LaunchMethod::kJoin &&
                                      (job.method != LaunchMethod::kLocal || job.setup.rehearsal());
  if (like_deepspeed_cluster && job.hosts.size() > 1) {
    PutWorkingDirectoryOnPythonPath(environment, job);
  }
  if (like_deepspeed_cluster || !arguments.Peer()) ReadEnvFiles(arguments, environment, job);
  ReadEnvFlags(arguments, environment, job);
}

}  // namespace dslaunch
