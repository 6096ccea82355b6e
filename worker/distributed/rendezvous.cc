#include "worker/distributed/rendezvous.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <climits>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "worker/base/errors.h"
#include "worker/base/system.h"
#include "worker/distributed/launcher_store.h"

namespace dslaunch::worker {
namespace {

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "localhost";
}

std::string RequiredVariable(const char* name) {
  if (auto value = Variable(name)) return *value;
  throw UsageError(fmt::format(
      "{} is not set. A job started without dslaunch needs all of RANK, WORLD_SIZE, MASTER_ADDR "
      "and MASTER_PORT; to run alone, unset RANK and WORLD_SIZE",
      name));
}

int IntegerVariable(const char* name, int minimum, int maximum) {
  const std::string text = RequiredVariable(name);
  int value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end || value < minimum || value > maximum) {
    throw UsageError(fmt::format(R"({} must be a whole number from {} to {}, got "{}")", name,
                                 minimum, maximum, text));
  }
  return value;
}

class DslaunchRendezvous final : public Rendezvous {
 public:
  explicit DslaunchRendezvous(dslaunch_client* client) : client_(client, dslaunch_close) {
    const dslaunch_rank_info& facts = *dslaunch_info(client);
    info_ = {.rank = facts.rank,
             .world_size = facts.world_size,
             .local_rank = facts.local_rank,
             .local_world_size = facts.local_world_size,
             .host = facts.host,
             .under_dslaunch = true,
             .on_one_node = facts.node_count == 1,
             .output_is_terminal = facts.output_is_terminal != 0};
    store_ = c10::make_intrusive<LauncherStore>(client_);
    dslaunch_enable_stacks();
  }

  void Barrier() override {
    const dslaunch_status status = dslaunch_barrier(client_.get(), "worker", DSLAUNCH_WAIT_FOREVER);
    if (status == DSLAUNCH_PEER_EXITED) throw PeerFailure(dslaunch_last_error());
    CheckLauncherCall(status);
  }

  void ReportProgress(std::int64_t step, std::span<const Metric> metrics) override {
    std::vector<dslaunch_metric> values;
    for (const Metric& metric : metrics) values.push_back({metric.name, metric.value});
    CheckLauncherCall(dslaunch_report_progress(client_.get(), step, values.data(), values.size()));
  }

 private:
  std::shared_ptr<dslaunch_client> client_;
};

/// The convention of torch.distributed's env://, as torchrun and deepspeed set it up.
class TcpRendezvous final : public Rendezvous {
 public:
  explicit TcpRendezvous(int world_size) {
    info_ = {.rank = IntegerVariable("RANK", 0, world_size - 1),
             .world_size = world_size,
             .host = HostName(),
             .output_is_terminal = ::isatty(STDOUT_FILENO) != 0};
    const std::string address = RequiredVariable("MASTER_ADDR");
    c10d::TCPStoreOptions options;
    options.port = static_cast<std::uint16_t>(IntegerVariable("MASTER_PORT", 1, UINT16_MAX));
    options.isServer = info_.rank == 0 && Variable("TORCHELASTIC_USE_AGENT_STORE") != "True";
    options.numWorkers = world_size;
    // torchrun's own store may outlive an attempt.
    store_ = c10::make_intrusive<c10d::PrefixStore>(
        "attempt-" + Variable("TORCHELASTIC_RESTART_COUNT").value_or("0"),
        c10::make_intrusive<c10d::TCPStore>(address, options));
    FindNeighbours();
  }

  void Barrier() override {
    const std::string name = fmt::format("barrier/{}", barriers_++);
    Arrive(name);
    store_->wait({name}, kPatience);
  }

  // Rank 0 may be serving the store, so it goes last.
  void Depart() override {
    Arrive("departed");
    if (info_.rank == 0) store_->wait({"departed"});
  }

 private:
  // TCPStore has no way to wait for ever.
  static constexpr std::chrono::days kPatience{7};

  /// The last rank to arrive sets the key `name`.
  void Arrive(const std::string& name) {
    if (store_->add(name + "/count", 1) == info_.world_size) store_->set(name, std::string("all"));
  }

  // Not every launcher sets LOCAL_RANK, and fewer set LOCAL_WORLD_SIZE.
  void FindNeighbours() {
    const std::string key = "ranks-on/" + info_.host;
    const auto arrival = static_cast<int>(store_->add(key, 1) - 1);
    Barrier();
    info_.local_world_size = static_cast<int>(store_->add(key, 0));
    info_.local_rank = Variable("LOCAL_RANK") ? IntegerVariable("LOCAL_RANK", 0, INT_MAX) : arrival;
  }

  int barriers_ = 0;
};

class LoneRendezvous final : public Rendezvous {
 public:
  LoneRendezvous() {
    info_ = {.host = HostName(),
             .on_one_node = true,
             .output_is_terminal = ::isatty(STDOUT_FILENO) != 0};
    store_ = c10::make_intrusive<c10d::HashStore>();
  }

  void Barrier() override {}
};

/// Under mpirun or srun, each task would silently train a model of its own.
void RefuseUnconnectedTasks() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const auto tasks = Variable(name); tasks && *tasks != "1") {
      throw UsageError(fmt::format(
          "{} is {}, but RANK and WORLD_SIZE are not set, so the tasks cannot find each other. "
          "Start the job with dslaunch, or set WORLD_SIZE=1 to run alone",
          name, *tasks));
    }
  }
}

std::unique_ptr<Rendezvous> ChooseRendezvous() {
  dslaunch_client* client = nullptr;
  if (const dslaunch_status status = dslaunch_connect(&client); status != DSLAUNCH_NOT_LAUNCHED) {
    CheckLauncherCall(status);
    return std::make_unique<DslaunchRendezvous>(client);
  }
  if (Variable("RANK") || Variable("WORLD_SIZE")) {
    const int world_size = IntegerVariable("WORLD_SIZE", 1, INT_MAX);
    if (world_size > 1) return std::make_unique<TcpRendezvous>(world_size);
  } else {
    RefuseUnconnectedTasks();
  }
  return std::make_unique<LoneRendezvous>();
}

}  // namespace

std::unique_ptr<Rendezvous> Rendezvous::Open() {
  std::unique_ptr<Rendezvous> rendezvous = ChooseRendezvous();
  if (const char* name = "DSLAUNCH_COLLECTIVE_TIMEOUT"; Variable(name)) {
    rendezvous->info_.collective_timeout.emplace(IntegerVariable(name, 1, 1'000'000));
  }
  return rendezvous;
}

}  // namespace dslaunch::worker
