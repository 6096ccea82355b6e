#include "launcher/command/flags/rendezvous_flags.h"

#include <fmt/format.h>

#include "launcher/base/errors.h"

namespace dslaunch {
namespace {

// torchrun's defaults.
constexpr std::uint16_t kMasterPort = 29500;
constexpr std::uint16_t kEndpointPort = 29400;
constexpr Duration kJoinTimeout = std::chrono::minutes(10);

bool HasBackend(const Arguments& arguments, std::string_view name) {
  const auto backend = arguments.Peek("rdzv-backend");
  return backend && LowerCase(backend->text) == name;
}

/// Whether the user numbers the nodes. If not, they are numbered as they come.
bool IsStatic(const Arguments& arguments) {
  if (arguments.Has("rdzv-backend")) return HasBackend(arguments, "static");
  return arguments.Has("node-rank") || !arguments.Has("rdzv-endpoint");
}

void ReadMeetingPoint(Arguments& arguments, const std::string& default_host, JoinOptions& join) {
  if (arguments.IsOnCommandLine("master-addr")) {
    arguments.IgnoreDefaults({"rdzv-endpoint"}, "the command line says where the nodes meet");
  }
  if (const auto setting = arguments.Take("rdzv-endpoint")) {
    const Endpoint endpoint = ParseEndpoint(*setting);
    if (endpoint.port == 0) Reject(*setting, "a port that every node knows, which 0 is not");
    join.host = endpoint.host;
    join.port = endpoint.port.value_or(kEndpointPort);
    arguments.Ignore({"master-addr", "master-port"}, "the nodes meet at " + setting->source);
    return;
  }
  const auto address = arguments.Take("master-addr");
  const auto port = arguments.Take("master-port");
  join.host = address ? ParseAddress(*address) : default_host;
  join.port = port ? ParsePort(*port) : kMasterPort;
}

}  // namespace

bool HasMeetingPoint(const Arguments& arguments) {
  const auto setting = arguments.Peek("rdzv-endpoint");
  return setting ? ParseEndpoint(*setting).port != 0 : arguments.Has("node-rank");
}

void ReadRendezvousConf(Arguments& arguments, JobDescription& job) {
  const auto conf = arguments.Take("rdzv-conf");
  if (!conf) return;
  for (const std::string& piece : SplitList(conf->text)) {
    const std::vector<std::string> pair = SplitList(piece, '=');
    if (pair.size() < 2 || pair[0].empty()) Reject(*conf, "KEY=VALUE pairs, separated by commas");
    const Setting entry{fmt::format("{} {}", conf->source, pair[0]), pair[1]};
    if (pair[0] == "timeout" || pair[0] == "join_timeout") {
      job.timeouts.start = ParsePositiveDuration(entry);
    } else if (pair[0] == "last_call_timeout") {
      job.timeouts.last_call = ParseDuration(entry);
    } else if (pair[0] == "is_host") {
      // clang-format off
      job.join.is_host = ParseChoice<bool>(entry, {
          {"1", true}, {"true", true}, {"t", true}, {"yes", true}, {"y", true},
          {"0", false}, {"false", false}, {"f", false}, {"no", false}, {"n", false}});
      // clang-format on
    } else {
      arguments.Notice(fmt::format(
          "{} has no effect: the waits here are --start-timeout and --heartbeat-timeout",
          entry.source));
    }
  }
}

void CheckRendezvousBackend(const Arguments& arguments) {
  const auto backend = arguments.Peek("rdzv-backend");
  if (!backend || HasBackend(arguments, "static") || HasBackend(arguments, "c10d")) return;
  throw UsageError(fmt::format(
      "{} {} is not supported: dslaunch has its own rendezvous, and uses neither etcd nor Python "
      "plug-ins; give --rdzv-backend c10d, with one of the nodes as --rdzv-endpoint",
      backend->source, Quoted(backend->text)));
}

void ReadJoinFlags(Arguments& arguments, const std::string& default_host, JobDescription& job) {
  job.method = LaunchMethod::kJoin;
  job.timeouts.start = kJoinTimeout;
  JoinOptions& join = job.join;
  join.node_count = job.max_nodes;
  join.insecure = arguments.Take("insecure").has_value();
  if (join.insecure) arguments.Ignore({"key-file"}, "--insecure joins without a key");

  if (IsStatic(arguments)) {
    const auto rank = arguments.Take("node-rank");
    join.node_rank = rank ? ParseInteger(*rank, 0, job.max_nodes + job.spares - 1) : 0;
  }
  // Scripts that work under torchrun give the same one on every node, so it cannot be trusted.
  arguments.Ignore({"node-rank"},
                   "c10d numbers the nodes as they come; --rdzv-backend static obeys it");
  arguments.Take("rdzv-backend");
  const bool names_master = arguments.Has("master-addr") || arguments.Has("rdzv-endpoint");
  ReadMeetingPoint(arguments, default_host, join);
  ReadRendezvousConf(arguments, job);

  if (join.node_rank && names_master) {
    job.master_address = join.host;
  } else if (join.node_rank.value_or(0) == 0 && arguments.Has("local-addr")) {
    job.master_address = ParseAddress(*arguments.Take("local-addr"));
  }
}

void ReadMasterFlags(Arguments& arguments, JobDescription& job) {
  if (arguments.Has("rdzv-endpoint") && !HasBackend(arguments, "c10d")) {
    // With the static backend, torchrun's endpoint is the ranks' own store.
    const Setting setting = *arguments.Take("rdzv-endpoint");
    const Endpoint endpoint = ParseEndpoint(setting);
    job.master_address = endpoint.host;
    if (endpoint.port != 0) job.master_port = endpoint.port;
    arguments.Ignore({"master-addr", "master-port"}, setting.source + " overrides the master");
  }
  if (const auto address = arguments.Take("master-addr")) {
    job.master_address = ParseAddress(*address);
  }
  if (const auto setting = arguments.Take("master-port")) {
    if (const std::uint16_t port = ParsePort(*setting, 0); port != 0) job.master_port = port;
  }
  if (job.master_address.empty() && job.method == LaunchMethod::kLocal) {
    if (const auto address = arguments.Take("local-addr")) {
      job.master_address = ParseAddress(*address);
    }
  }
}

}  // namespace dslaunch
