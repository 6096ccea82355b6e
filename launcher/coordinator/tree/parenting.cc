#include "launcher/coordinator/tree/parenting.h"

#include <algorithm>
#include <exception>
#include <list>
#include <map>
#include <optional>
#include <utility>

#include "launcher/base/timer.h"
#include "launcher/model/description/job_description.h"
#include "launcher/wire/streams/greeting.h"
#include "launcher/wire/streams/grpc_streams.h"
#include "launcher/wire/streams/trunk.h"

namespace dslaunch {
namespace {

/// Long enough for the ranks of a barrier to share a bundle.
constexpr Duration kBundlingWait{1};
/// After the trunk breaks, our agent may be about to learn that the coordinator has exited.
constexpr Duration kWaitForVerdict{500};
/// How long we stay for children that have been told to leave. Our exit could cut the word off.
constexpr Duration kTimeToPassOn{2000};

/// As much of the job as starting its agents takes.
JobDescription DescribeForChildren(const v1::BranchSetup& setup) {
  JobDescription job;
  job.timeouts.start = Duration(setup.start_timeout_ms());
  job.launcher_args.assign(setup.ssh().arguments().begin(), setup.ssh().arguments().end());
  if (setup.ssh().binds_cpus()) job.setup.mutable_binding()->set_rule(v1::CpuBinding::EQUAL_SHARES);
  return job;
}

class ParentOfBranch final : public Parent {
 public:
  ParentOfBranch(boost::asio::io_context& io, Lanes lanes, const std::string& appointment,
                 ReachChildren reach_children)
      : io_(&io), reach_children_(std::move(reach_children)), end_(io) {
    const auto opening = std::make_shared<v1::Packet>();
    opening->set_trunk_opening(appointment);
    for (auto& [lane, stream] : lanes) {
      stream->Send(opening);
      trunks_.try_emplace(lane, io, std::move(stream),
                          Trunk::Events{.on_note = [this](const std::string& note) { Obey(note); },
                                        .on_closed = [this] { OnTrunkClosed(); }});
    }
  }

  void GiveUp(std::function<void()> done) override {
    is_cut_off_ = true;
    const auto warning = std::make_shared<v1::Packet>();
    warning->set_parent_gave_up(!has_daemon_);
    for (const Splice& splice : splices_) splice.child->Send(warning);
    if (reach_) reach_->OnDismissal();
    on_given_up_ = std::move(done);
    end_.StartAfter(splices_.empty() ? Duration(0) : kTimeToPassOn, on_given_up_);
  }

 private:
  struct Splice {
    std::unique_ptr<PacketStream> child;
    std::unique_ptr<PacketStream> strand;
  };

  void Obey(const std::string& note) {
    v1::ToParent order;
    if (is_cut_off_ || !order.ParseFromString(note)) return;
    if (order.has_setup() && !reach_) SetUp(order.setup());
    if (!reach_) return;
    if (order.has_take_on()) reach_->TakeOn(order.take_on());
    if (order.has_release()) reach_->Release(order.release());
    if (order.has_on_heard()) reach_->OnHeard(order.on_heard());
    if (order.has_reconnect()) reach_->Reconnect(order.reconnect());
    if (order.has_abandon()) reach_->Abandon(order.abandon());
    if (order.has_on_dismissal()) reach_->OnDismissal();
    if (order.has_close()) reach_->Close([this] { EndAfter(Duration(0)); });
  }

  void SetUp(const v1::BranchSetup& setup) {
    heartbeat_interval_ = HeartbeatInterval(Duration(setup.heartbeat_timeout_ms()));
    for (auto& [lane, trunk] : trunks_) {
      trunk.SetPace({.packet = kBundlingWait, .heartbeat = heartbeat_interval_ / 8});
    }
    job_ = DescribeForChildren(setup);
    has_daemon_ = setup.has_daemons();
    const auto carry = std::bind_front(&ParentOfBranch::Carry, this);
    v1::FromParent answer;
    try {
      server_.emplace(*io_, carry);
      reach_ = reach_children_({.io = io_,
                                .job = &job_,
                                .job_id = setup.job_id(),
                                .is_parent = true,
                                .staged = std::make_shared<v1::Manifest>(setup.staged())},
                               setup, *answer.mutable_serving());
      reach_->Start({.on_connection = [this](UniqueFd child) { server_->Adopt(std::move(child)); },
                     .on_failure = std::bind_front(&ParentOfBranch::ReportFailure, this),
                     .on_stream = carry});
    } catch (const std::exception& error) {
      answer.set_declined(error.what());
    }
    Report(answer);
  }

  void Carry(Lane lane, std::unique_ptr<PacketStream> child) {
    if (is_cut_off_) return;
    const auto splice = splices_.insert(
        splices_.end(), {.child = std::move(child), .strand = trunks_.at(lane).OpenStrand()});
    const auto into = [](PacketStream& stream) {
      return [&stream](v1::Packet& packet) {
        stream.Send(std::make_shared<v1::Packet>(std::move(packet)));
      };
    };
    splice->child->Listen({.on_packet = into(*splice->strand), .on_closed = [this, splice] {
                             splices_.erase(splice);
                             if (splices_.empty() && on_given_up_)
                               end_.StartAfter({}, on_given_up_);
                           }});
    splice->strand->Listen({.on_packet = into(*splice->child), .on_closed = [this, splice] {
                              if (!is_cut_off_) splices_.erase(splice);
                            }});
  }

  void ReportFailure(NodeId node, const std::string& reason) {
    v1::FromParent news;
    news.mutable_failure()->set_node(node);
    news.mutable_failure()->set_reason(reason);
    Report(news);
  }

  void Report(const v1::FromParent& news) {
    trunks_.at(Lane::kControl).SendNote(news.SerializeAsString());
  }

  void OnTrunkClosed() {
    if (reach_) reach_->OnDismissal();  // Another may be taking the children on.
    EndAfter(std::min(kWaitForVerdict, heartbeat_interval_));
  }

  void EndAfter(Duration wait) {
    if (std::exchange(is_cut_off_, true)) return;
    end_.StartAfter(wait, [this] {
      reach_.reset();
      splices_.clear();
      server_.reset();
      trunks_.clear();
    });
  }

  boost::asio::io_context* io_;
  ReachChildren reach_children_;
  JobDescription job_;
  Duration heartbeat_interval_{};
  bool has_daemon_ = false;  ///< One that is stopped tells us that the launcher has exited.
  bool is_cut_off_ = false;
  std::map<Lane, Trunk> trunks_;
  std::optional<GrpcServer> server_;
  std::list<Splice> splices_;
  std::unique_ptr<Reach> reach_;
  std::function<void()> on_given_up_;
  Timer end_;
};

}  // namespace

MakeParent Parenting(ReachChildren reach_children) {
  return [reach_children = std::move(reach_children)](boost::asio::io_context& io, Lanes trunk,
                                                      const std::string& appointment) {
    return std::make_unique<ParentOfBranch>(io, std::move(trunk), appointment, reach_children);
  };
}

}  // namespace dslaunch
