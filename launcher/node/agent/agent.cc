#include "launcher/node/agent/agent.h"

#include <spdlog/spdlog.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/event_loop.h"
#include "launcher/base/process_stat.h"
#include "launcher/base/signal_watcher.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/node/agent/health/built_in_checks.h"
#include "launcher/node/agent/node_check.h"
#include "launcher/node/agent/plan/build_cache.h"
#include "launcher/node/keeper/process_tree.h"
#include "launcher/wire/streams/greeting.h"

namespace dslaunch {

Agent::Agent(boost::asio::io_context& io, KeeperProcess keeper, Options options,
             std::function<void(AgentEnd)> on_end)
    : io_(&io),
      own_command_(options.own_command),
      on_end_(std::move(on_end)),
      keeper_(io, std::move(keeper),
              {.on_news = [this](const auto& news) { Guard([&] { OnKeeperNews(news); }); },
               .on_stalled =
                   [this](const std::string& how) {
                     v1::FromAgent message;
                     message.mutable_remark()->set_stalled_keeper(how);
                     message.set_attempt(attempt_);
                     uplink_.GetLink().Send(Lane::kControl, std::move(message));
                   },
               .on_gone = [this](const std::string& how) { OnKeeperGone(how); }}),
      start_timeout_(options.start_timeout),
      examination_deadline_(io),
      deputy_(io),
      kin_(io, uplink_, std::move(options.make_parent)),
      uplink_(
          io, std::move(options.route), std::move(options.greeting), options.start_timeout,
          {.on_message = [this](auto& message) { Guard([&] { Obey(message); }); },
           .on_output_credit = [this] { ResumeOutput(); },
           .on_lease = [this](auto end) { keeper_.SetLease(end); },
           .on_successor = [this] { kin_.Disband(); },
           .on_lost =
               [this](int exit_status, const std::string& reason) {
                 kin_.GiveUp([=, this] { End({.exit_status = exit_status, .reason = reason}); });
               }}) {}

void Agent::OnStopSignal(int signal) {
  if_dropped_ = {.exit_status = exit_status::ForSignal(signal),
                 .reason = "this node was told to stop (" + SignalName(signal) + ")"};
  const bool is_impatient =
      stop_signals_.Add(signal, Clock::now()) == StopSignals::Meaning::kImpatient;
  // Ranks keep their time to save even during a break: the message waits, and the lease bounds it.
  if (!uplink_.IsConnected() && (!ranks_ || is_impatient)) {
    End(if_dropped_);
    return;
  }
  if (is_impatient && own_command_ != nullptr) keeper_.Stop(SIGKILL);
  v1::FromAgent message;
  message.mutable_interrupted()->set_signal(signal);
  message.mutable_interrupted()->set_by_user(own_command_ != nullptr);
  uplink_.GetLink().Send(Lane::kControl, std::move(message));
}

void Agent::Leave(const std::string& reason) {
  End({.exit_status = exit_status::kLauncher, .reason = reason});
}

void Agent::EndIfAlone(int exit_status, const std::string& reason) {
  if (!uplink_.IsConnected() && !ranks_) End({.exit_status = exit_status, .reason = reason});
}

void Agent::ResumeOutput() {
  if (ranks_) ranks_->ResumeOutput();
}

void Agent::Obey(v1::FromCoordinator& message) {
  RankGroup* ranks = message.attempt() == attempt_ ? ranks_.get() : nullptr;
  switch (message.body_case()) {
    case v1::FromCoordinator::kPrepare:
      Prepare(message.prepare());
      break;
    case v1::FromCoordinator::kCheck:
      Check(message.check());
      break;
    case v1::FromCoordinator::kRestartKit:
      if (restarts_) restarts_->OnKit(message.restart_kit());
      break;
    case v1::FromCoordinator::kCheckHealth:
      CheckHealth(message);
      break;
    case v1::FromCoordinator::kListen:
      Listen(message.question(), message.listen());
      break;
    case v1::FromCoordinator::kProbe:
      Probe(message.question(), std::move(*message.mutable_probe()));
      break;
    case v1::FromCoordinator::kStart:
      Start(*message.mutable_start());
      break;
    case v1::FromCoordinator::kStop:
      if (own_command_ != nullptr) own_command_->OnStop();
      if (ranks != nullptr) ranks->Stop(message.stop());
      break;
    case v1::FromCoordinator::kSurvey:
      Survey(message.question(), ranks, message.survey().kind());
      break;
    case v1::FromCoordinator::kAnnouncement:
      if (own_command_ != nullptr) spdlog::warn("{}", message.announcement());
      break;
    case v1::FromCoordinator::kSignalRanks:
      PassSignal(message.signal_ranks().signal());
      break;
    case v1::FromCoordinator::kSuspend:
      uplink_.Suspend(message.suspend().suspended(),
                      [this, order = message.suspend()] { keeper_.Suspend(order.suspended()); });
      break;
    case v1::FromCoordinator::kDismiss:
      if_dropped_.dismissal = std::move(*message.mutable_dismiss());
      End(if_dropped_);
      break;
    case v1::FromCoordinator::kStoreReply:
      if (ranks != nullptr) ranks->OnStoreReply(message.store_reply());
      break;
    case v1::FromCoordinator::kInput:
      if (ranks != nullptr) ranks->OnInput(message.input());
      break;
    case v1::FromCoordinator::kDebuggerKeys:
      if (ranks != nullptr) ranks->OnDebuggerKeys(message.debugger_keys());
      break;
    case v1::FromCoordinator::kAppointment:
    case v1::FromCoordinator::kReferral:
      kin_.Obey(message);
      break;
    case v1::FromCoordinator::kDeputize:
      Appoint(message.deputize());
      break;
    case v1::FromCoordinator::kSuccession:
    case v1::FromCoordinator::BODY_NOT_SET:
      break;
  }
}

void Agent::Prepare(const v1::Prepare& order) {
  setup_ = own_command_ != nullptr ? own_command_->Setup() : order.setup();
  ExamineNode([this, setup = setup_, order] {
    RefuseEarlierRanks(order);
    auto plan = std::make_shared<const NodePlan>(setup, CurrentEnvironment());
    std::optional<LaunchedProgram> program;
    if (order.has_restarts()) program.emplace(setup, *plan);
    return [this, plan = std::move(plan), program = std::move(program), order] {
      plan_ = plan;
      health_.emplace(*io_, NodeHealth::Options{.setup = setup_,
                                                .plan = plan,
                                                .host = order.host(),
                                                .is_thorough = order.is_replaceable()});
      if (program) AidRestarts(order.restarts(), *program);
      ReportReady();
    };
  });
}

void Agent::AidRestarts(v1::RestartOptions options, LaunchedProgram program) {
  restarts_ = std::make_unique<RestartAids>(
      *io_, RestartAids::Node{.keeper = &keeper_, .setup = &setup_, .plan = plan_.get()},
      std::move(options), std::move(program), [this](v1::FromAgent message) {
        message.set_attempt(attempt_);
        if (!end_) uplink_.GetLink().Send(Lane::kControl, std::move(message));
      });
}

void Agent::ReportReady() {
  if (restarts_ && !plan_->Gpus().empty()) {
    v1::FromAgent found;
    found.mutable_checked()->set_gpu_count(
        static_cast<std::uint32_t>(plan_->ChosenDevices().gpus.size()));
    uplink_.GetLink().Send(Lane::kControl, std::move(found));
  }
  v1::FromAgent message;
  v1::Ready& ready = *message.mutable_ready();
  ready.set_rank_count(plan_->RankCount());
  ready.mutable_notices()->Assign(plan_->Notices().begin(), plan_->Notices().end());
  ready.set_host_name(HostName());
  ready.set_network_id(NetworkId());
  SendWithHealth(std::move(message));
}

void Agent::CheckHealth(const v1::FromCoordinator& order) {
  v1::FromAgent answer;
  answer.set_question(order.question());
  if (order.attempt() == 0) {
    SendWithHealth(std::move(answer));
    return;
  }
  if (!restarts_) throw std::runtime_error("it was asked about a restart in a job that has none");
  const auto work = [check = restarts_->MakeCodeCheck()] {
    check();
    return BlockingTask::Sequel([] {});
  };
  code_check_.emplace(*io_, work, [this, answer](const BlockingTask::Sequel& sequel) mutable {
    v1::Health& health = *answer.mutable_health();
    try {
      sequel();
    } catch (const std::exception& refusal) {
      health.set_failure(refusal.what());
    }
    if (!end_) uplink_.GetLink().Send(Lane::kControl, std::move(answer));
  });
}

void Agent::SendWithHealth(v1::FromAgent message) {
  if (end_) return;
  if (!health_) throw std::runtime_error("it was told to check itself before it was ready");
  health_->Check([this, message = std::move(message)](const v1::Health& health) mutable {
    if (message.has_ready()) {
      *message.mutable_ready()->mutable_health() = health;
    } else if (message.has_checked()) {
      *message.mutable_checked()->mutable_health() = health;
    } else {
      *message.mutable_health() = health;
    }
    if (own_command_ != nullptr && !health.failure().empty()) {
      spdlog::warn("this node failed a health check: {}", health.failure());
    }
    uplink_.GetLink().Send(Lane::kControl, std::move(message));
  });
}

void Agent::Check(const v1::Check& order) {
  setup_ = order.setup();
  ExamineNode([this, order] {
    return [this, order, node = CheckNode(order.setup())] {
      v1::FromAgent answer;
      *answer.mutable_checked() = node.found;
      if (!node.plan) {
        uplink_.GetLink().Send(Lane::kControl, std::move(answer));
        return;
      }
      health_.emplace(*io_, NodeHealth::Options{.setup = order.setup(),
                                                .plan = node.plan,
                                                .host = order.host(),
                                                .is_thorough = true});
      SendWithHealth(std::move(answer));
    };
  });
}

void Agent::ExamineNode(std::function<BlockingTask::Sequel()> work) {
  if (!setup_.venv_script().empty()) children_before_script_ = ListDescendants(::getpid());
  examination_.emplace(*io_, std::move(work), [this](const BlockingTask::Sequel& sequel) {
    if (!examination_deadline_.IsRunning()) return;
    examination_deadline_.Cancel();
    Guard(sequel);
  });
  examination_deadline_.StartAfter(start_timeout_, [this] {
    ReportTrouble(exit_status::kLauncher,
                  fmt::format("the node was not ready within {} (--start-timeout); {}a file server "
                              "or the GPU driver may be stuck",
                              FormatDuration(start_timeout_),
                              setup_.venv_script().empty() ? "" : "--venv_script, "));
  });
}

void Agent::Listen(std::uint64_t question, const v1::Listen& order) {
  // Before any node starts the next attempt's ranks, which may have the same port.
  torch_store_.reset();
  prober_addresses_.clear();
  v1::FromAgent message;
  v1::Listening& listening = *message.mutable_listening();
  if (order.reserve_master_port()) {
    master_port_ = MasterPort();
    listening.set_master_port(master_port_->Number());
  }
  const auto admit = [this](const std::string& address) { prober_addresses_.insert(address); };
  if (!order.credential().empty()) {
    probe_listener_ = ListenForProbes(*io_, order, admit);
    listening.set_probe_port(probe_listener_->Port());
  }
  if (!order.knock_secret().empty()) {
    listening.set_knock_port(knock_listener_.emplace(*io_, order.knock_secret(), admit).Port());
  }
  for (v1::Address& address : ListOwnAddresses(order.loopback_only())) {
    *listening.add_addresses() = std::move(address);
  }
  listening.set_wall_clock_unix_us(UnixMicroseconds());
  Answer(question, std::move(message));
}

void Agent::Probe(std::uint64_t question, v1::Probe order) {
  const auto answer = [this, question](v1::Probed results) {
    v1::FromAgent message;
    *message.mutable_probed() = std::move(results);
    Answer(question, std::move(message));
  };
  if (!order.knock_secret().empty()) {
    knocker_.emplace(*io_, std::move(order), answer);
    return;
  }
  const SharedCredential credential = ParseProbeCredential(order.credential());
  prober_ = std::make_unique<Prober>(*io_, std::move(order), credential, answer);
}

void Agent::Survey(std::uint64_t question, RankGroup* ranks, v1::Survey::Kind kind) {
  const auto answer = [this, question](v1::Surveyed found) {
    v1::FromAgent message;
    *message.mutable_surveyed() = std::move(found);
    Answer(question, std::move(message));
  };
  if (ranks == nullptr) {
    answer({});
  } else {
    ranks->Survey(kind, answer);
  }
}

void Agent::Appoint(const v1::Appointment& appointment) {
  const pid_t deputy = deputy_.Appoint(appointment, [this](v1::Councillor councillor) {
    v1::FromAgent message;
    *message.mutable_appointed() = std::move(councillor);
    uplink_.GetLink().Send(Lane::kControl, std::move(message));
  });
  if (children_before_script_) children_before_script_->push_back(deputy);
}

void Agent::Start(v1::Start& order) {
  if (!plan_) throw std::runtime_error("it was told to start ranks before it was ready");
  if (uplink_.IsCoordinatorAlone())
    throw std::runtime_error("the job ended before its ranks began");
  probe_listener_.reset();
  knock_listener_.reset();
  ranks_.reset();
  attempt_ = order.assignment().attempt();
  if (own_command_ != nullptr) {
    own_command_->OnStart(*order.mutable_assignment(), plan_->RankCount());
  }
  if (restarts_) restarts_->OnStart(order);
  OfferTorchStore(order);
  ranks_ = std::make_unique<RankGroup>(
      *io_, keeper_, uplink_.GetLink(), own_command_, setup_, *plan_, order,
      torch_store_ ? torch_store_->HandoverName() : "", restarts_.get());
}

void Agent::OfferTorchStore(const v1::Start& order) {
  torch_store_.reset();
  if (order.assignment().first_rank() != 0 || setup_.store_in_rank()) return;
  const v1::TorchStoreClients& clients = order.torch_store_clients();
  torch_store::Admission::Addresses nodes;
  if (!clients.anywhere()) {
    nodes = prober_addresses_;
    nodes->insert(clients.ips().begin(), clients.ips().end());
  }
  torch_store_.emplace(*io_, static_cast<std::uint16_t>(order.assignment().master_port()),
                       std::move(nodes), [this](std::string warning) {
                         v1::FromAgent message;
                         message.set_torch_store_warning(std::move(warning));
                         uplink_.GetLink().Send(Lane::kControl, std::move(message));
                       });
}

void Agent::OnKeeperNews(const internal::FromKeeper& news) {
  if (own_command_ != nullptr && news.has_work_awaited()) {
    spdlog::info("waiting for background work: {}", news.work_awaited());
  }
  if (torch_store_ && news.has_reaped() && news.reaped().rank() == 0) torch_store_->OnRank0Ended();
  if (restarts_) restarts_->OnKeeperNews(news);
  if (news.has_lease_ran_out()) {
    ReportTrouble(exit_status::kLauncher, "its lease ran out, so it killed its ranks");
  } else if (ranks_) {
    ranks_->OnKeeperNews(news);
  }
}

void Agent::OnKeeperGone(const std::string& how) {
  if (ranks_) ranks_->FinishOutput();
  if (end_) {
    // A --venv_script, and any daemon that it left, is our child and not the keeper's.
    constexpr Duration kScriptGrace = std::chrono::seconds(1);
    if (children_before_script_) EndDescendantsExcept(*children_before_script_, kScriptGrace);
    on_end_(*end_);
  } else {
    ReportTrouble(exit_status::kLauncher, "its keeper process " + how);
  }
}

void Agent::Guard(const std::function<void()>& work) {
  try {
    work();
  } catch (const NodeProblem& problem) {
    ReportTrouble(problem.ExitStatus(), problem.what());
  } catch (const std::exception& error) {
    keeper_.Stop(SIGKILL);
    ReportTrouble(exit_status::kLauncher, error.what());
  }
}

void Agent::ReportTrouble(int exit_status, const std::string& reason) {
  if_dropped_.reason = "this node failed: " + reason;
  v1::FromAgent message;
  message.mutable_trouble()->set_exit_status(exit_status);
  message.mutable_trouble()->set_reason(reason);
  uplink_.GetLink().Send(Lane::kControl, std::move(message));
}

void Agent::Answer(std::uint64_t question, v1::FromAgent answer) {
  answer.set_question(question);
  uplink_.GetLink().Send(Lane::kControl, std::move(answer));
}

void Agent::End(AgentEnd end) {
  if (end_) return;
  end_ = std::move(end);
  uplink_.Close();
  health_.reset();
  if (keeper_.IsGone()) {
    on_end_(*end_);
  } else {
    keeper_.Dismiss();
  }
}

int RunAgent(AgentOrders orders) {
  ::prctl(PR_SET_NAME, "dslaunch-agent");
  constexpr std::array kSignals = {SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGPWR};
  BlockSignals(kSignals);
  KeeperProcess keeper = ForkKeeper();
  TendBuildCache();

  EventLoop loop;
  v1::Greeting greeting = MakeGreeting();
  greeting.set_job_name(orders.job_id);
  greeting.set_node(orders.node);
  int status = 0;
  Agent agent(loop.Io(), std::move(keeper),
              {.route = orders.make_route(loop.Io()),
               .greeting = std::move(greeting),
               .start_timeout = orders.start_timeout,
               .make_parent = std::move(orders.make_parent)},
              [&](const AgentEnd& end) {
                if (!end.dismissal) {
                  static_cast<void>(WriteAll(STDERR_FILENO, end.reason + '\n'));
                  status = exit_status::kLauncher;
                }
                loop.Stop();
              });
  const SignalWatcher signals(loop.Io(), kSignals, [&](int signal) {
    if (signal == SIGUSR1 || signal == SIGUSR2) {
      agent.PassSignal(signal);
    } else if (signal == SIGPWR) {
      agent.Leave("its daemon was stopped");
    } else {
      agent.OnStopSignal(signal);
    }
  });
  loop.Run();
  return status;
}

}  // namespace dslaunch
