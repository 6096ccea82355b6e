#include "launcher/command/flags/job_flags.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/command/flags/node_flags.h"
#include "launcher/command/flags/output_flags.h"
#include "launcher/command/flags/recipe.h"
#include "launcher/command/flags/user_file.h"
#include "launcher/command/flags/variables.h"
#include "launcher/command/flags/watch_flags.h"
#include "launcher/model/placement/devices.h"
#include "launcher/model/placement/limits.h"
#include "launcher/model/placement/lists.h"

namespace dslaunch {
namespace {

/// The name that the user knows it by: a link such as /data may lead elsewhere on another node.
std::filesystem::path WorkingDirectory(const Environment& environment) {
  std::error_code error;
  const std::filesystem::path real = std::filesystem::current_path(error);
  if (error) throw UsageError("the working directory is gone; change to one that exists");
  const std::filesystem::path named = Lookup(environment, "PWD").value_or("");
  return named.is_absolute() && equivalent(named, real, error) ? named : real;
}

v1::Program::Kind ReadProgramKind(Arguments& arguments, const std::string& name) {
  const auto module = arguments.Take("module");
  const auto no_python = arguments.Peek("no-python");
  if (const auto run_path = arguments.Take("run-path")) {
    if (module) RejectTogether(*run_path, *module, "the program is a script or a module");
    arguments.Ignore({"no-python"}, run_path->source + " runs Python");
    return v1::Program::PYTHON_SCRIPT;
  }
  if (module && no_python) RejectTogether(*module, *no_python, "a module needs Python");
  if (module) return v1::Program::PYTHON_MODULE;
  if (arguments.Take("no-python")) return v1::Program::EXECUTABLE;
  // Both peers hand any file to Python, whatever its name.
  if (arguments.Peer() && IsFile(name) && access(name.c_str(), X_OK) != 0) {
    return v1::Program::PYTHON_SCRIPT;
  }
  return v1::Program::BY_NAME;
}

void ReadProgram(Arguments& arguments, v1::NodeSetup& setup) {
  v1::Program& program = *setup.mutable_program();
  const std::vector<std::string>& words = arguments.Operands();
  if (!words.empty()) {
    program.set_name(words.front());
    program.mutable_arguments()->Add(words.begin() + 1, words.end());
  }
  program.set_kind(ReadProgramKind(arguments, program.name()));
  if (arguments.Peer() == Owner::kTorchrun) setup.set_dialect(v1::DIALECT_TORCHRUN);
  if (arguments.Peer() == Owner::kDeepSpeed) {
    setup.set_dialect(v1::DIALECT_DEEPSPEED);
    program.set_pass_local_rank(!arguments.Take("no-local-rank"));
  }
  const auto pty = arguments.Take("pty");
  const auto no_pty = arguments.Take("no-pty");
  if (pty && no_pty) RejectTogether(*pty, *no_pty, "a rank's stdout is a terminal or a pipe");
  setup.set_use_pty(!no_pty);
  setup.set_force_pty(pty.has_value());
  setup.set_store_in_rank(arguments.Take("store-in-rank").has_value());
  if (const auto script = arguments.Take("venv-script")) setup.set_venv_script(script->text);
}

void ReadHealthCheck(Arguments& arguments, v1::NodeSetup& setup) {
  const auto command = arguments.Take("health-check");
  if (!command) return;
  if (Trim(command->text).empty()) Reject(*command, "a shell command, such as ./check.sh");
  setup.set_health_check(command->text);
  const auto time = arguments.Take("health-check-timeout");
  const Duration timeout = time ? ParsePositiveDuration(*time) : std::chrono::seconds(60);
  setup.set_health_check_timeout_ms(timeout.count());
}

void ReadBinding(Arguments& arguments, v1::CpuBinding& binding) {
  const auto shares = arguments.Take("bind-cores-to-rank");
  const auto numa = arguments.Take("numa-binding");
  if (shares && numa) RejectTogether(*shares, *numa, "both choose a rank's cores");
  if (numa) {
    binding.set_rule(
        ParseChoice<v1::CpuBinding::Rule>(*numa, {{"node", v1::CpuBinding::NUMA_NODE},
                                                  {"socket", v1::CpuBinding::SOCKET},
                                                  {"exclusive", v1::CpuBinding::EXCLUSIVE},
                                                  {"core-complex", v1::CpuBinding::CORE_COMPLEX}}));
  }
  if (!shares) return;
  binding.set_rule(v1::CpuBinding::EQUAL_SHARES);
  if (const auto list = arguments.Take("bind-core-list")) {
    const std::vector<std::uint32_t> cores = ParseCoreList(list->text, list->source);
    binding.mutable_cores()->Add(cores.begin(), cores.end());
  }
}

void ReadTimeouts(Arguments& arguments, const Environment& environment, Timeouts& timeouts) {
  if (const auto time = arguments.Take("timeout")) timeouts.job = ParsePositiveDuration(*time);
  if (const auto time = arguments.Take("hang-timeout")) {
    timeouts.hang = ParsePositiveDuration(*time);
  }
  if (const auto time = arguments.Take("hang-timeout-startup")) {
    timeouts.start_up = ParsePositiveDuration(*time);
  }
  if (const auto time = arguments.Take("hang-timeout-first-step")) {
    timeouts.first_step = ParsePositiveDuration(*time);
  }
  if (const auto time = arguments.Take("start-timeout")) {
    timeouts.start = ParsePositiveDuration(*time);
  }
  if (const auto time = arguments.Take("heartbeat-timeout")) {
    timeouts.heartbeat = ParsePositiveDuration(*time);
  }
  if (const auto time = arguments.Take("background-timeout")) {
    timeouts.background = ParsePositiveDuration(*time);
  }
  const std::string variable = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT";
  if (const auto time = arguments.Take("shutdown-timeout")) {
    timeouts.shutdown = ParseDuration(*time);
  } else if (const auto text = Lookup(environment, variable)) {
    timeouts.shutdown = ParseDuration({variable, *text});
  }
}

void ReadStopSignals(Arguments& arguments, JobDescription& job) {
  const auto setting = arguments.Take("signals-to-handle");
  if (!setting) return;
  // These cannot be caught, or mean something else to a supervisor.
  constexpr std::array kReserved = {SIGKILL, SIGSTOP, SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU,
                                    SIGPIPE, SIGSEGV, SIGBUS,  SIGFPE,  SIGILL,  SIGABRT};
  for (const std::string& name : SplitList(setting->text)) {
    const auto signal = ParseSignal(name);
    if (!signal || std::ranges::count(kReserved, *signal) != 0) {
      Reject({setting->source, name}, "signals that can ask for a stop, such as SIGTERM,SIGUSR1");
    }
    if (std::ranges::count(job.stop_signals, *signal) == 0) job.stop_signals.push_back(*signal);
  }
  job.setup.set_stop_signals(setting->text);
}

void ReadStdin(Arguments& arguments, JobDescription& job) {
  const auto setting = arguments.Take("stdin");
  if (job.detach) {
    if (setting && LowerCase(setting->text) != "none") {
      RejectTogether(*setting, {"--detach", ""}, "a detached job has no standard input");
    }
    job.stdin_rank.reset();
  } else if (job.join.node_rank.value_or(0) != 0) {
    if (setting) arguments.Notice("--stdin has no effect here: only the first node's counts");
    job.stdin_rank.reset();
  } else if (!setting) {
    return;
  } else if (LowerCase(setting->text) == "none") {
    job.stdin_rank.reset();
  } else {
    job.stdin_rank = ParseNumber<Rank>(setting->text);
    if (!job.stdin_rank) Reject(*setting, "a rank or none");
    job.names_stdin_rank = true;
  }
}

constexpr int kHighestExitCode = 255;

std::vector<int> ParseExitCodes(const Setting& setting) {
  std::set<int> codes;
  for (const std::string& piece : SplitList(setting.text)) {
    if (const auto signal = ParseSignal(piece)) {
      codes.insert(exit_status::ForSignal(*signal));
      continue;
    }
    const std::vector<std::string> ends = SplitList(piece, '-');
    const int first = ParseNumber<int>(ends.front()).value_or(0);
    const int last = ParseNumber<int>(ends.back()).value_or(0);
    if (ends.size() > 2 || first < 1 || first > last || last > kHighestExitCode) {
      Reject({setting.source, piece},
             "exit codes from 1 to 255, ranges or signal names, as in 2,64-78,SIGSEGV");
    }
    for (int code = first; code <= last; ++code) codes.insert(code);
  }
  return {codes.begin(), codes.end()};
}

/// Call it once the nodes are settled, since an elastic job restarts by default.
void ReadRestartFlags(Arguments& arguments, JobDescription& job) {
  if (const auto restarts = arguments.Take("max-restarts")) {
    job.max_restarts = ParseInteger(*restarts, 0, INT32_MAX);
  }
  job.uses_standbys = !arguments.Take("no-standby");
  job.restarts_edited = arguments.Take("restart-edited").has_value();
  if (const auto codes = arguments.Peek("no-restart-on")) {
    job.fatal_exit_codes = ParseExitCodes(*codes);
    if (job.max_restarts > 0) arguments.Take("no-restart-on");
  }
}

/// Refuses what is wrong on any hardware, before a node is started.
void CheckRanks(const JobDescription& job) {
  std::uint64_t least = 0;
  bool is_exact = job.method != LaunchMethod::kJoin;
  const std::size_t working = std::min<std::size_t>(job.hosts.size(), job.max_nodes);
  for (NodeId node = 0; node < working; ++node) {
    const auto count = FixedRankCount(job.RanksFor(node));
    least += count.value_or(1);
    is_exact = is_exact && count;
  }
  if (least > kMaxRanks) {
    throw UsageError(fmt::format("the job has {} ranks, and the limit is {}", least, kMaxRanks));
  }
  if (!is_exact) return;
  const std::string bound = fmt::format("below the job's {}", Count(least, "rank"));
  if (job.stdin_rank >= least) Reject({"--stdin", std::to_string(*job.stdin_rank)}, bound);
  if (const auto& shown = job.output.shown_ranks) {
    const Rank lowest = std::ranges::min(*shown).first;
    if (lowest >= least) Reject({"--show-ranks", std::to_string(lowest)}, bound);
  }
}

void NoticeTorchrunVariables(Arguments& arguments, const Environment& environment) {
  constexpr auto kIdle = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE", "lines are tagged [rank N], unless --no-tag"},
      {"TORCHELASTIC_ENABLE_FILE_TIMER", "no timer is served; --timeout bounds the whole job"},
      {"TORCHELASTIC_HEALTH_CHECK_PORT", "no health check is served"},
  });
  for (const auto& [name, reason] : kIdle) {
    if (Lookup(environment, name)) {
      arguments.Notice(fmt::format("{} has no effect: {}", name, reason));
    }
  }
}

}  // namespace

JobDescription ReadJob(Arguments& arguments, const Environment& environment) {
  JobDescription job;
  job.recipe = MakeRecipe(arguments, environment);
  if (arguments.Peer() != Owner::kDeepSpeed) {
    arguments.AddDefaults(environment);
    NoticeTorchrunVariables(arguments, environment);
  }
  job.working_directory = WorkingDirectory(environment);
  job.launcher_folder = OwnExecutable().parent_path();
  ReadProgram(arguments, job.setup);
  job.join.show_all_nodes = arguments.Has("show-ranks");
  job.output = ReadOutputFlags(arguments);  // Before --hostfile is taken, which it looks at.
  ReadNodeFlags(arguments, environment, job);
  ReadHealthCheck(arguments, job.setup);
  ReadBinding(arguments, *job.setup.mutable_binding());
  ReadVariables(arguments, environment, job);
  ReadTimeouts(arguments, environment, job.timeouts);
  ReadStopSignals(arguments, job);
  job.detach = arguments.Take("detach").has_value();
  job.allows_takeover = !arguments.Take("no-takeover").has_value();
  ReadStdin(arguments, job);
  job.save_pid = arguments.Take("save-pid").has_value();
  if (const auto role = arguments.Take("role")) job.setup.set_role(role->text);
  ReadRestartFlags(arguments, job);
  ReadWatchFlags(arguments, environment, job);
  if (job.method == LaunchMethod::kDaemon || job.method == LaunchMethod::kJoin) {
    job.key_file = TakeKeyFile(arguments, environment);
  }
  if (job.method == LaunchMethod::kDaemon && arguments.Has("insecure")) {
    throw UsageError("--insecure is only for joining; a daemon needs a key from `dslaunch keygen`");
  }
  CheckRanks(job);
  job.notices = arguments.Finish();
  return job;
}

std::filesystem::path TakeKeyFile(Arguments& arguments, const Environment& environment) {
  if (const auto file = arguments.Take("key-file")) return file->text;
  return Lookup(environment, "DSLAUNCH_KEY_FILE").value_or("");
}

}  // namespace dslaunch
