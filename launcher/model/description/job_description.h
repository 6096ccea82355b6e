#pragma once

#include <chrono>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "dslaunch/v1/setup.pb.h"
#include "launcher/base/types.h"
#include "launcher/model/description/output_options.h"
#include "launcher/model/placement/host.h"

namespace dslaunch {

inline constexpr std::uint16_t kDefaultDaemonPort = 29450;

/// How agents get onto the hosts.
enum class LaunchMethod : std::uint8_t {
  kSsh,    ///< This machine directly, the others over ssh.
  kLocal,  ///< Every host on this machine: a one-node job, or a rehearsal.
  kDaemon,
  kSrun,
  kJoin,  ///< The user starts dslaunch on every node.
};

struct JoinOptions {
  std::uint32_t node_count = 1;  ///< max_nodes. Nodes beyond it stand by.
  /// Unset if the nodes are numbered as they come; the endpoint's machine then hosts the job.
  std::optional<NodeId> node_rank;
  std::string host;  ///< Where they meet.
  std::uint16_t port = 0;
  std::optional<bool> is_host;  ///< --rdzv-conf is_host
  bool insecure = false;
  bool show_all_nodes = false;  ///< The first node shows every node's output.
};

struct Timeouts {
  std::optional<Duration> job;
  std::optional<Duration> hang;
  std::optional<Duration> start_up;
  std::optional<Duration> first_step;
  Duration shutdown = std::chrono::seconds(30);
  Duration background = std::chrono::minutes(10);
  Duration start = std::chrono::seconds(120);
  Duration heartbeat = std::chrono::seconds(30);
  /// How long an elastic job that has min_nodes waits for more.
  Duration last_call = std::chrono::seconds(30);
};

/// Who is told what happens to a job.
struct HookOptions {
  struct Webhook {
    std::string url;
    bool is_slack = false;
  };
  std::vector<std::string> commands;
  std::vector<Webhook> webhooks;
  std::vector<std::string> events;  ///< Their names; empty for all.
  Duration timeout = std::chrono::seconds(10);
};

struct MetricsAddress {
  std::string host;
  std::uint16_t port = 0;  ///< 0 for a free one.
};

/// How a job was asked for, so that it can be again. Secrets are already redacted.
struct Recipe {
  std::vector<std::pair<std::string, std::string>> flags;  ///< By their names in the table.
  std::vector<std::string> command;
  std::map<std::string, std::uint32_t> variable_checksums;
};

/// A job, with every flag, variable and file already read and checked.
struct JobDescription {
  LaunchMethod method = LaunchMethod::kLocal;
  /// The max_nodes that work, in rank order, and then the spares. When joining: this node alone.
  std::vector<Host> hosts;
  std::uint32_t min_nodes = 1;  ///< Below max_nodes only if the job is elastic.
  std::uint32_t max_nodes = 1;
  std::uint32_t spares = 0;
  /// Common to all nodes; SetupFor adds what differs.
  v1::NodeSetup setup;
  /// What nodes that do not inherit the launcher's environment are given, before setup.variables.
  std::vector<v1::Variable> forwarded_variables;
  std::filesystem::path working_directory;  ///< The launcher's, which those nodes enter.
  std::filesystem::path launcher_folder;    ///< Where the launcher's program is.
  JoinOptions join;
  /// Another task of the same Slurm step runs this job, so this process has nothing to do.
  bool stands_aside = false;

  std::uint32_t fan_out = 256;             ///< A job of more nodes than this is a tree.
  std::vector<std::string> launcher_args;  ///< For ssh or srun.
  std::vector<std::filesystem::path> staged_paths;
  std::filesystem::path key_file;  ///< Empty for the default.

  std::string run_id;          ///< --rdzv-id; empty to use the job's id.
  std::string master_address;  ///< Empty to find one.
  std::optional<std::uint16_t> master_port;
  std::string interface;  ///< Empty to find one.

  Timeouts timeouts;
  std::uint32_t max_restarts = 0;
  bool uses_standbys = true;
  bool restarts_edited = false;       ///< A restart runs the files as they are by then.
  std::vector<int> fatal_exit_codes;  ///< Ascending; a signal is 128 + its number.
  std::vector<int> stop_signals = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
  std::optional<Rank> stdin_rank = 0;
  bool names_stdin_rank = false;  ///< Otherwise a terminal answers any rank that asks.
  OutputOptions output;
  bool save_pid = false;
  bool detach = false;
  bool allows_takeover = true;  ///< False for --no-takeover.

  std::string name;
  Recipe recipe;
  std::vector<std::string> progress_patterns;
  HookOptions hooks;
  std::optional<MetricsAddress> metrics;

  /// For the user to hear once, before the job starts.
  std::vector<std::string> notices;

  /// Whether a user has started that node's dslaunch, with flags and a console of its own.
  [[nodiscard]] bool HasOwnCommand(NodeId node) const {
    return method == LaunchMethod::kJoin && node != 0;
  }

  /// Whether another process takes over if the coordinator is killed or lost.
  [[nodiscard]] bool OutlivesCoordinator() const {
    return allows_takeover && (detach || max_restarts > 0);
  }

  /// setup.ranks, with that node's slots and filter.
  [[nodiscard]] v1::RankRequest RanksFor(NodeId node) const;

  /// `inherits_environment` says whether that node's agent is a child of this process.
  [[nodiscard]] v1::NodeSetup SetupFor(NodeId node, bool inherits_environment) const;

  /// The program and its arguments, with secrets redacted.
  [[nodiscard]] std::vector<std::string> PrintableCommand() const;
};

}  // namespace dslaunch
