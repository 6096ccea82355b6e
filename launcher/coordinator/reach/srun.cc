#include "launcher/coordinator/reach/reach.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <optional>

#include "launcher/base/spawn.h"
#include "launcher/base/system.h"
#include "launcher/base/timer.h"
#include "launcher/base/watched_fd.h"
#include "launcher/client/shield/shield.h"
#include "launcher/coordinator/reach/srun_command.h"
#include "launcher/model/description/job_description.h"
#include "launcher/wire/tls/interfaces.h"
#include "launcher/wire/tls/listener.h"
#include "launcher/wire/tunnel/ticket.h"

namespace dslaunch {
namespace {

using namespace std::chrono_literals;

// srun may announce a task's death before it passes on the task's last words.
constexpr Duration kLastWordsDelay = 250ms;
constexpr Duration kSrunExitPatience = 3s;
// srun waits for tasks on nodes that are gone, even once it has been told to stop.
constexpr Duration kKillDelay = 1s;
// Linux allows 128 KiB, and a name has at most 255 bytes.
constexpr std::size_t kMostNamesInAnArgument = 500;

class SrunStep final : public Reach {
 public:
  explicit SrunStep(ReachContext context)
      : context_(std::move(context)), report_timer_(*context_.io), close_timer_(*context_.io) {
    for (const NodeId node : context_.nodes) watched_.emplace(NameOf(node), node);
  }
  ~SrunStep() override { Reap(); }

  void Start(Events events) override {
    events_ = std::move(events);
    try {
      Launch();
    } catch (const std::runtime_error& error) {
      report_timer_.StartAfter(0s, [this, reason = std::string(error.what())] { FailAll(reason); });
    }
  }

  void Abandon(NodeId node) override {
    watched_.erase(NameOf(node));
    any_abandoned_ = true;
  }

  [[nodiscard]] std::string DescribeWait(NodeId node) const override {
    std::string text = fmt::format("srun has not started its agent, or that cannot reach {}",
                                   fmt::join(endpoints_, " or "));
    if (const std::string said = transcript_.Explain(NameOf(node)); !said.empty()) {
      text += fmt::format(" ({})", said);
    }
    return text;
  }

  void Close(std::function<void()> done) override {
    watched_.clear();
    report_timer_.Cancel();
    on_closed_ = std::move(done);
    if (srun_ == 0) {
      close_timer_.StartAfter(0s, [this] { FinishClosing(); });
      return;
    }
    // An agent that was given up on, or never came, has not been told to exit.
    close_timer_.StartAfter(any_abandoned_ ? kKillDelay : kSrunExitPatience, [this] {
      ::kill(srun_, SIGTERM);
      close_timer_.StartAfter(kKillDelay, [this] { FinishClosing(); });
    });
  }

 private:
  [[nodiscard]] const std::string& NameOf(NodeId node) const {
    return context_.job->hosts[node].name;
  }

  /// Each task finds itself in the list by SLURMD_NODENAME, or else by SLURM_NODEID, and dials in.
  [[nodiscard]] std::string MakeTicket(const std::vector<std::string>& addresses,
                                       const Credential& credential) const {
    v1::Ticket ticket;
    ticket.set_job_id(context_.job_id);
    ticket.set_start_timeout_ms(context_.job->timeouts.start.count());
    v1::Ticket::Dial& dial = *ticket.mutable_dial();
    dial.mutable_hosts()->Assign(addresses.begin(), addresses.end());
    dial.set_port(listener_->Port());
    dial.set_credential(credential.Serialize());
    for (const NodeId node : context_.nodes) {
      v1::Ticket::Dial::Node& entry = *dial.add_nodes();
      entry.set_node(node);
      entry.set_slurm_name(NameOf(node));
    }
    return EncodeTicket(ticket);
  }

  void Launch() {
    const JobDescription& job = *context_.job;
    Environment environment = CurrentEnvironment();
    for (const auto& [name, value] : ShieldVariables(environment)) environment[name] = value;
    const auto srun = FindOnPath("srun", Lookup(environment, "PATH").value_or(""));
    if (!srun) throw std::runtime_error("srun is not on the launcher's PATH");

    const SharedCredential credential = Credential::Generate();
    listener_.emplace(*context_.io,
                      ListenOptions{.credential = credential,
                                    .expected_peers = context_.nodes.size(),
                                    .crowd = CrowdOf(job)},
                      [this](Connection connection) {
                        if (!on_closed_) events_.on_connection(std::move(connection.socket));
                      });
    const std::vector<std::string> addresses = AddressesForPeers(job.interface);
    for (const std::string& address : addresses) {
      endpoints_.push_back(FormatEndpoint(address, listener_->Port()));
    }
    // The ticket of a large job would not fit in a pipe.
    const UniqueFd ticket = MakeMemoryFile(MakeTicket(addresses, *credential));
    Pipe output = MakePipe();
    const auto list_nodes = [&](std::span<const std::string_view> names) {
      if (names.size() <= std::min<std::size_t>(job.fan_out, kMostNamesInAnArgument)) {
        return fmt::format("{}", fmt::join(names, ","));
      }
      node_lists_.push_back(MakeMemoryFile(fmt::format("{}\n", fmt::join(names, "\n"))));
      return PathForOthers(node_lists_.back().Get());
    };
    srun_ = Spawn({.executable = *srun,
                   .argv = SrunArgv(job.hosts, job.launcher_args, OwnExecutable(), list_nodes),
                   .environment = SrunEnvironment(environment),
                   .stdin_fd = ticket.Get(),
                   .stdout_fd = output.write.Get(),
                   .stderr_fd = output.write.Get(),
                   // On this srun kills the step. Without it, srun ends when the agents have.
                   .parent_death_signal = job.OutlivesCoordinator() ? 0 : SIGTERM});
    output_.emplace(*context_.io, std::move(output.read));
    ReadOutput();
  }

  void ReadOutput() {
    output_->WhenReadable([this] {
      ReadBuffer buffer;
      const auto bytes = ReadSome(output_->Get(), buffer);
      if (!bytes) {
        OnSrunExit();
        return;
      }
      NoteDeaths(transcript_.Add(*bytes));
      ReadOutput();
    });
  }

  void NoteDeaths(const std::vector<std::string>& names) {
    dead_.insert(dead_.end(), names.begin(), names.end());
    if (dead_.empty() || report_timer_.IsRunning()) return;
    report_timer_.StartAfter(kLastWordsDelay, [this] {
      for (const std::string& name : std::exchange(dead_, {})) Fail(name, "");
    });
  }

  void OnSrunExit() {
    Reap();
    if (on_closed_) {
      close_timer_.StartAfter(0s, [this] { FinishClosing(); });
    } else {
      // If Slurm is ending the whole job, our own SIGTERM is on its way and says more.
      report_timer_.StartAfter(kLastWordsDelay, [this] { FailAll("srun ended without a word"); });
    }
  }

  void Fail(const std::string& name, const std::string& fallback_reason) {
    const auto entry = watched_.extract(name);
    if (!entry) return;
    const std::string said = transcript_.Explain(name);
    events_.on_failure(entry.mapped(), said.empty() ? fallback_reason : said);
  }

  void FailAll(const std::string& fallback_reason) {
    while (!watched_.empty()) Fail(std::string(watched_.begin()->first), fallback_reason);
  }

  void Reap() {
    if (srun_ == 0) return;
    // Its helper process, which cancels the step of a killed srun, must live to do so.
    ::kill(srun_, SIGKILL);
    ReapDyingChild(srun_);
    srun_ = 0;
  }

  void FinishClosing() {
    Reap();
    output_.reset();
    listener_.reset();
    const std::function<void()> done = on_closed_;  // It may destroy us.
    done();
  }

  ReachContext context_;
  Events events_;
  std::map<std::string, NodeId> watched_;  ///< The nodes whose failure would still be news.
  std::vector<std::string> dead_;          ///< Those that wait for report_timer_.
  bool any_abandoned_ = false;
  std::optional<Listener> listener_;
  std::vector<std::string> endpoints_;
  std::vector<UniqueFd> node_lists_;
  pid_t srun_ = 0;
  std::optional<WatchedFd> output_;
  SrunTranscript transcript_;
  Timer report_timer_;
  Timer close_timer_;
  std::function<void()> on_closed_;
};

}  // namespace

std::unique_ptr<Reach> ReachBySrun(ReachContext context) {
  return std::make_unique<SrunStep>(std::move(context));
}

}  // namespace dslaunch
