#include "launcher/coordinator/reach/join.h"

#include <fmt/format.h>

#include <utility>

#include "launcher/base/errors.h"
#include "launcher/model/description/job_description.h"
#include "launcher/wire/tls/interfaces.h"
#include "launcher/wire/tls/key_file.h"
#include "launcher/wire/tls/listener.h"

namespace dslaunch {
namespace {

constexpr Duration kGoodbyePatience = std::chrono::seconds(2);

/// Also knows the names that only a name server has, such as a Kubernetes service's.
bool NamesThisMachine(boost::asio::io_context& io, const std::string& host) {
  if (IsThisMachine(host)) return true;
  try {
    const Listener trial(io, {.address = host}, [](const Connection&) {});
    return true;
  } catch (const ListenError&) {
    return false;
  }
}

class JoiningNodes final : public Reach {
 public:
  JoiningNodes(boost::asio::io_context& io, const JobDescription& job,
               std::optional<std::size_t> crowd, SharedCredential credential)
      : endpoint_(FormatEndpoint(job.join.host, job.join.port)),
        listener_(io,
                  {.address = ListenAddress(job.join.host),
                   .port = job.join.port,
                   .credential = std::move(credential),
                   .expected_peers = job.max_nodes,
                   .crowd = crowd},
                  [this](Connection peer) { events_.on_connection(std::move(peer.socket)); }) {}

  void Start(Events events) override { events_ = std::move(events); }

  [[nodiscard]] std::string DescribeWait(NodeId /*node*/) const override {
    return "did not join at " + endpoint_;
  }

  void Close(std::function<void()> done) override {
    listener_.Close(kGoodbyePatience, std::move(done));
  }

 private:
  std::string endpoint_;
  Events events_;
  Listener listener_;
};

}  // namespace

SharedCredential LoadJoinCredential(const JobDescription& job) {
  if (job.join.insecure) return nullptr;
  try {
    return LoadKeyFile(job.key_file);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format(
        "{}\n  On a network that you trust, --insecure joins without a key.", error.what()));
  }
}

std::string ListenAddress(const std::string& host) {
  if (host == "localhost") return "127.0.0.1";
  return host == "::1" || host.starts_with("127.") ? host : "";
}

std::string JoinName(const JobDescription& job) { return job.run_id.empty() ? "none" : job.run_id; }

std::unique_ptr<Reach> HostJoiningNodes(const ReachContext& context, SharedCredential credential) {
  const JoinOptions& join = context.job->join;
  const std::optional<bool> told = join.node_rank ? *join.node_rank == 0 : join.is_host;
  if (told ? !*told : !NamesThisMachine(*context.io, join.host)) return nullptr;
  const auto crowd = CrowdOf(*context.job);
  try {
    return std::make_unique<JoiningNodes>(*context.io, *context.job, crowd, std::move(credential));
  } catch (const ListenError& error) {
    if (error.GetKind() != ListenError::Kind::kAddressInUse) throw;
    // Several nodes may share the machine, and the first to come hosts the job.
    if (!told) return nullptr;
    throw ListenError(
        error.GetKind(),
        fmt::format("{}; end the job that has it, or give every node another port", error.what()));
  }
}

}  // namespace dslaunch
