#include "launcher/command/flags/variables.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <ranges>
#include <set>

#include "launcher/base/errors.h"
#include "launcher/base/python_install.h"
#include "launcher/base/redaction.h"
#include "launcher/base/system.h"
#include "launcher/command/flags/user_file.h"
#include "launcher/model/placement/env_file.h"
#include "launcher/model/placement/rank_setup.h"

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
    // The workers' settings.
    "DSLAUNCH_*",
    // What deepspeed carries for Azure.
    "AZUREML_*", "AML_RUN_ID", "NEBULA_*", "DLTS_JOB_ID", "DLTS_NUM_WORKER", "FC_TASKROLE_NAME",
    "FC_TASK_INDEX", "MASTER_HOST", "LOCAL_HOST",
});

// What describes one machine, login or rank, and would be wrong on another.
constexpr auto kLocalVariables = std::to_array<std::string_view>({
    "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
    "CUDA_MPS_*",
    "DSLAUNCH_ATTEMPT", "DSLAUNCH_HOST", "DSLAUNCH_JOB_ID", "DSLAUNCH_JOBS_DIR", "DSLAUNCH_KEY_FILE",
    "DSLAUNCH_OUTPUT_IS_TERMINAL", "DSLAUNCH_RANK", "DSLAUNCH_RECORDER", "DSLAUNCH_SOCKET",
    "DSLAUNCH_STACK_DIR", "DSLAUNCH_WEBHOOK",
    "HOME", "USER", "LOGNAME", "SHELL", "HOSTNAME", "PWD", "OLDPWD", "DISPLAY", "SSH_*",
    "XDG_RUNTIME_DIR", "XDG_SESSION_*", "DBUS_*", "KRB5CCNAME", "SLURM*",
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

using Names = std::set<std::string, std::less<>>;

/// `overruled` are those that an env file meant for every node, and for which the user has a value.
void Forward(const Environment& environment, const Names& overruled, JobDescription& job) {
  // On this Azure service each node is told its own adapters.
  const bool adapters_differ = environment.contains("AISC_JOB_NAME");
  for (const auto& [name, value] : environment) {
    if (adapters_differ && (name == "NCCL_IB_HCA" || name == "UCX_NET_DEVICES")) continue;
    if (IsForwarded(name) || (overruled.contains(name) && !Matches(kLocalVariables, name))) {
      job.forwarded_variables.push_back(MakeVariable(name, value));
    }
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

/// "; LEAD A, B and 3 more", or nothing without names.
std::string Clause(std::string_view lead, const Names& names) {
  constexpr std::size_t kMostNames = 8;
  if (names.empty()) return "";
  const std::string rest =
      names.size() > kMostNames ? fmt::format(" and {} more", names.size() - kMostNames) : "";
  return fmt::format("; {} {}{}", lead, fmt::join(names | std::views::take(kMostNames), ", "),
                     rest);
}

/// Returns the names that are both in a file and in the user's environment.
Names ReadEnvFiles(Arguments& arguments, const Environment& environment, const Names& flagged,
                   JobDescription& job) {
  std::vector<std::string> read;
  Names in_both;
  Names differing;
  Names ours;
  // Accelerate dumps its whole environment into this file, and deepspeed overwrites these.
  const auto is_ours = [](const std::string& name) {
    return Matches(kRankVariables, name) || name == "CUDA_VISIBLE_DEVICES";
  };
  const auto is_overruled = [&](const std::string& name, bool extends) {
    return is_ours(name) || flagged.contains(name) || (environment.contains(name) && !extends);
  };
  for (const std::filesystem::path& file : FindEnvFiles(environment)) {
    read.push_back(file.native());
    for (v1::Variable& variable :
         ParseEnvFile(ReadUserFile(file, "env file"), file.native(), is_overruled)) {
      const std::string& name = variable.name();
      if (!variable.expand()) RememberSecret(name, variable.value());
      const auto exported = environment.find(name);
      if (exported != environment.end()) in_both.insert(name);
      if (!is_overruled(name, ExtendsItself(variable))) {
        *job.setup.add_variables() = std::move(variable);
      } else if (is_ours(name)) {
        ours.insert(name);
      } else if (!flagged.contains(name) && exported->second != variable.value()) {
        differing.insert(name);
      }
    }
  }
  if (!read.empty()) {
    arguments.Notice(fmt::format("read variables from {}{}{}", fmt::join(read, " and "),
                                 Clause("your environment wins for", differing),
                                 Clause("flags decide", ours)));
  }
  return in_both;
}

/// Returns the names that were set.
Names ReadEnvFlags(Arguments& arguments, const Environment& environment, JobDescription& job) {
  Names names;
  const auto set = [&](const std::string& name, std::string_view value) {
    names.insert(name);
    RememberSecret(name, value);
    *job.setup.add_variables() = MakeVariable(name, value);
  };
  const auto is_name_letter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  for (const Setting& setting : arguments.TakeAll("env")) {
    const std::string name = setting.text.substr(0, setting.text.find('='));
    if (name.empty() || !std::ranges::all_of(name, is_name_letter)) {
      Reject({setting.source, RedactVariable("", setting.text)}, "NAME or NAME=VALUE");
    }
    if (Matches(kRankVariables, name)) {
      arguments.Notice(fmt::format("--env {} has no effect: dslaunch sets it for each rank", name));
    } else if (name != setting.text) {
      set(name, setting.text.substr(name.size() + 1));
    } else if (const auto found = environment.find(name); found != environment.end()) {
      set(name, found->second);
    } else {
      arguments.Notice(fmt::format("--env {} has no effect: it is not set here", name));
    }
  }
  return names;
}

/// deepspeed lets the scripts of a multi-node job import from the working directory.
void PutWorkingDirectoryOnPythonPath(const Environment& environment, JobDescription& job) {
  std::string path = job.working_directory.native();
  if (const auto rest = Lookup(environment, "PYTHONPATH")) path += ":" + *rest;
  *job.setup.add_variables() = MakeVariable("PYTHONPATH", path);
}

/// Decided here for all nodes, since another may have that Python and no dslaunch.
void NameOwnPython(Arguments& arguments, const Environment& environment, JobDescription& job) {
  const std::optional<std::string> python = FindOwnPython(environment);
  if (!python || KindOf(job.setup.program()) == v1::Program::EXECUTABLE) return;
  *job.setup.add_variables() = MakeVariable(kOwnPythonVariable, *python);
  if (Lookup(environment, "PYTHON_EXEC") || Lookup(environment, kOwnPythonVariable) ||
      !job.setup.venv_script().empty()) {
    return;
  }
  // conda's base is often active without being meant.
  std::optional<std::string> active = Lookup(environment, "VIRTUAL_ENV");
  if (!active && Lookup(environment, "CONDA_DEFAULT_ENV") != "base")
    active = Lookup(environment, "CONDA_PREFIX");
  if (std::error_code ignored;
      active && !equivalent(job.launcher_folder.parent_path(), *active, ignored)) {
    arguments.Notice(
        fmt::format("the script runs with dslaunch's own Python, {}, though {} is active; "
                    "set PYTHON_EXEC to choose",
                    *python, *active));
  }
}

}  // namespace

std::optional<std::string> FindOwnPython(const Environment& environment) {
  if (auto named = Lookup(environment, kOwnPythonVariable)) return named;
  return PythonOfWheel(OwnExecutable().parent_path(), environment);
}

bool IsForwarded(std::string_view name) {
  return Matches(kForwarded, name) && !Matches(kLocalVariables, name);
}

void ReadVariables(Arguments& arguments, const Environment& environment, JobDescription& job) {
  // Each peer's dialect reads the file only when that peer would.
  const bool like_deepspeed_cluster = arguments.Peer() == Owner::kDeepSpeed &&
                                      job.method != LaunchMethod::kJoin &&
                                      (job.method != LaunchMethod::kLocal || job.setup.rehearsal());
  if (like_deepspeed_cluster && job.hosts.size() > 1) {
    PutWorkingDirectoryOnPythonPath(environment, job);
  }
  NameOwnPython(arguments, environment, job);
  const Names flagged = ReadEnvFlags(arguments, environment, job);
  Names overruled;
  if (like_deepspeed_cluster || !arguments.Peer()) {
    overruled = ReadEnvFiles(arguments, environment, flagged, job);
  }
  Forward(environment, overruled, job);
}

}  // namespace dslaunch
