#include "launcher/coordinator/reach/reach.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <set>
#include <utility>

#include "launcher/base/program_output.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/coordinator/reach/node_session.h"
#include "launcher/coordinator/reach/ssh_command.h"
#include "launcher/coordinator/reach/ssh_process.h"
#include "launcher/model/description/job_description.h"
#include "launcher/model/placement/limits.h"
#include "launcher/wire/tunnel/own_build.h"

namespace dslaunch {
namespace {

using Kind = SessionEnd::Kind;

constexpr std::size_t kMaxErrorBytes = 4096;
constexpr int kSshFailedStatus = 255;
// How long ssh's exit and the end of its stdout may lie apart.
constexpr std::chrono::seconds kEndPatience(1);

// Its writer counts as a reader too, so ssh's stdout does not break when the launcher dies. The
// node relies on that: a broken stdout tells it that ssh was killed, and the launcher lives.
Pipe MakeUnbreakablePipe() {
  Pipe pipe = MakePipe();
  const std::string path = fmt::format("/proc/self/fd/{}", pipe.write.Get());
  if (UniqueFd both{::open(path.c_str(), O_RDWR | O_CLOEXEC)}) pipe.write = std::move(both);
  return pipe;
}

class SshOpener final : public SessionOpener {
 public:
  explicit SshOpener(ReachContext context)
      : context_(std::move(context)),
        own_files_(OpenOwnFiles(context_.job->setup.binding().rule() != v1::CpuBinding::NONE)) {}

  std::unique_ptr<NodeSession> Open(SessionOrders orders) override;
  void Close() override { guard_.reset(); }

  const BuildArchive& Archive() {
    if (!archive_) archive_.emplace(std::move(own_files_));
    return *archive_;
  }

  /// As it was at the launch: pip moves a program away before it deletes it.
  [[nodiscard]] const std::string& Program() const { return program_; }

  /// Where logging in takes a second factor, the user's master is the only way in.
  void OnDenied(NodeId node) { needs_master_.insert(node); }

 private:
  ReachContext context_;
  std::string program_ = OwnExecutable();
  std::vector<OwnFile> own_files_;
  std::optional<SshGuard> guard_;
  std::optional<BuildArchive> archive_;
  std::set<NodeId> needs_master_;
};

class SshSession final : public NodeSession {
 public:
  SshSession(boost::asio::io_context& io, SessionOrders orders, SshOpener& opener, Host host,
             bool may_share)
      : NodeSession(io, std::move(orders)),
        io_(&io),
        opener_(&opener),
        host_(std::move(host)),
        may_share_(may_share),
        patience_(io) {}

  void Start(SpawnOptions options, SshGuard& guard) {
    auto [to_node, ssh_stdin] = MakeSocketPair();
    Pipe output = MakeUnbreakablePipe();
    Pipe errors = MakePipe();
    tunnel_ = &OpenTunnel(std::move(to_node), std::move(output.read));
    tunnel_->Send(NodeScript(opener_->Program(), OwnBuildId()));
    stderr_.emplace(*io_, std::move(errors.read));
    ReadErrors();

    options.stdin_fd = ssh_stdin.Get();
    options.stdout_fd = output.write.Get();
    options.stderr_fd = errors.write.Get();
    ssh_.emplace(*io_, options, guard, [this](int status) {
      status_ = status;
      OnHalfEnded();
    });
    SetWait("ssh has not connected");
  }

  void Cut() override { ssh_->Kill(); }

 protected:
  void OnWord(const WordReader::Line& line) override {
    if (line.word == word::kLogin) {
      phase_ = Phase::kCopying;
      SetWait("ssh has logged in, but dslaunch has not started there");
      if (may_share_) ssh_->SpareProxy();
      Orders().on_admitted(ssh_->HasProxy());
    } else if (line.word == word::kBuild) {
      const BuildArchive& archive = opener_->Archive();
      tunnel_->Send(fmt::format("{} {}\n", archive.Hash(), archive.Size()));
    } else if (line.word == word::kCopy) {
      const BuildArchive& archive = opener_->Archive();
      SetWait(
          fmt::format("the copy of dslaunch ({} MB) has not arrived", archive.Size() / 1'000'000));
      tunnel_->Send(archive.StartUpload());
    } else if (line.word == word::kAgent) {
      phase_ = Phase::kRunning;
      errors_.clear();
      SendTicket();
    } else {
      NodeSession::OnWord(line);
    }
  }

  void OnStreamEnd() override {
    has_stream_ended_ = true;
    OnHalfEnded();
  }

 private:
  enum class Phase : std::uint8_t { kConnecting, kCopying, kRunning };

  // A ControlPersist master inherits stderr, so its end is never waited for.
  void ReadErrors() {
    ReadBuffer buffer;
    const auto bytes = ReadSome(stderr_->Get(), buffer);
    if (!bytes) return;
    errors_ += *bytes;
    errors_.erase(0, errors_.size() - std::min(errors_.size(), kMaxErrorBytes));
    stderr_->WhenReadable([this] { ReadErrors(); });
  }

  void OnHalfEnded() {
    if (status_ && has_stream_ended_) {
      Conclude();
      return;
    }
    patience_.StartAfter(kEndPatience, [this] {
      // An ssh that outlives its command is a master, and carries other sessions.
      if (may_share_ && phase_ == Phase::kRunning) ssh_->Release();
      Conclude();
    });
  }

  void Conclude() {
    patience_.Cancel();
    ReadErrors();
    const int code = status_ && WIFEXITED(*status_) ? WEXITSTATUS(*status_) : -1;
    const std::string said = SummarizeErrors(errors_);
    const std::string detail = said.empty() ? DescribeStatus() : said;
    if (phase_ == Phase::kRunning && code == kAgentGoneStatus) {
      Finish(Kind::kFinal, said.empty() ? "its agent has exited" : said);
    } else if (phase_ == Phase::kRunning) {
      Finish(Kind::kBroken, "its agent did not start: " + detail);
    } else if (phase_ == Phase::kCopying) {
      Finish(
          Kind::kBroken,
          fmt::format(
              "cannot copy dslaunch there: {} (that takes tar, sha256sum and room under the node's "
              "XDG_CACHE_HOME; or install this build there as {})",
              detail, opener_->Program()));
    } else if (code != kSshFailedStatus && code != -1) {
      Finish(Kind::kBroken, "ssh did not run our command: " + detail);
    } else {
      ConcludeWithoutLogin(detail);
    }
  }

  void ConcludeWithoutLogin(const std::string& detail) {
    if (errors_.find("Permission denied") != std::string::npos) opener_->OnDenied(Orders().node);
    const std::string hint = SshHint(host_, errors_);
    Finish(WasTurnedAway(errors_) ? Kind::kBusy : Kind::kBroken,
           fmt::format("{}{}{}", detail.starts_with("ssh") ? "" : "ssh: ", detail,
                       hint.empty() ? "" : "; " + hint));
  }

  [[nodiscard]] std::string DescribeStatus() const {
    return status_ ? "ssh " + DescribeWaitStatus(*status_) : "ssh closed its output";
  }

  boost::asio::io_context* io_;
  SshOpener* opener_;
  Host host_;
  bool may_share_;
  Tunnel* tunnel_ = nullptr;
  std::optional<SshProcess> ssh_;
  std::optional<WatchedFd> stderr_;
  std::string errors_;
  Phase phase_ = Phase::kConnecting;
  std::optional<int> status_;
  bool has_stream_ended_ = false;
  Timer patience_;
};

std::unique_ptr<NodeSession> SshOpener::Open(SessionOrders orders) {
  Environment environment = CurrentEnvironment();
  const auto ssh = FindOnPath("ssh", Lookup(environment, "PATH").value_or("/usr/bin:/bin"));
  if (!ssh) {
    throw std::runtime_error(
        "there is no ssh on PATH; install the OpenSSH client, or use --launcher daemon");
  }
  // Each node has at most its connection and the one that is to replace it.
  const std::size_t most_nodes = context_.is_parent ? kMaxHosts : context_.job->hosts.size();
  if (!guard_) guard_.emplace(2 * most_nodes, /*spares=*/!context_.is_parent);

  const Host host = orders.host;
  const bool is_reconnect = orders.ticket.has_attach() || orders.is_retry;
  const SshOptions options{.user_arguments = context_.job->launcher_args,
                           .is_hurried = is_reconnect || context_.is_parent,
                           .bypass_master = is_reconnect && !needs_master_.contains(orders.node)};
  auto session = std::make_unique<SshSession>(*context_.io, std::move(orders), *this, host,
                                              !options.bypass_master);
  session->Start({.executable = *ssh,
                  .argv = SshCommand(host, options),
                  .environment = std::move(environment)},
                 *guard_);
  return session;
}

}  // namespace

std::unique_ptr<Reach> ReachBySsh(const ReachContext& context) {
  return ReachByTunnels(context, std::make_unique<SshOpener>(context));
}

}  // namespace dslaunch
