#include "launcher/command/records/listing.h"

#include <fmt/format.h>
#include <unistd.h>

#include <thread>
#include <utility>

#include "launcher/base/redaction.h"
#include "launcher/base/system.h"
#include "launcher/command/records/chronicle.h"
#include "launcher/command/records/control_socket.h"
#include "launcher/command/records/council_file.h"
#include "launcher/command/records/detach.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/command/records/known_job.h"
#include "launcher/command/records/report_redaction.h"
#include "launcher/command/records/retention.h"

namespace dslaunch {
namespace {

// How long the exit waits for a home that may be a dead NFS mount.
constexpr Duration kForegroundPatience = std::chrono::seconds(2);
constexpr Duration kDetachedPatience = std::chrono::hours(1);
// The agents' leases run meanwhile.
constexpr Duration kSuccessorPatience = std::chrono::seconds(2);

constexpr Duration kChronicleInterval = std::chrono::seconds(10);

v1::Recipe RecipeOf(const JobDescription& job) {
  v1::Recipe recipe;
  for (const auto& [name, value] : job.recipe.flags) {
    v1::Recipe::Flag& flag = *recipe.add_flags();
    flag.set_name(name);
    flag.set_value(value);
  }
  recipe.mutable_command()->Assign(job.recipe.command.begin(), job.recipe.command.end());
  recipe.set_directory(job.working_directory.native());
  recipe.mutable_variable_checksums()->insert(job.recipe.variable_checksums.begin(),
                                              job.recipe.variable_checksums.end());
  return recipe;
}

v1::Display DisplayOf(const OutputOptions& options) {
  v1::Display display;
  if (options.shown_ranks) {
    for (const auto& [first, last] : *options.shown_ranks) {
      v1::Display::Ranks& ranks = *display.add_shown_ranks();
      ranks.set_first(first);
      ranks.set_last(last);
    }
  }
  display.set_no_tag(!options.tag);
  display.set_dedup(options.dedup);
  display.set_timestamps(options.timestamps);
  display.set_json(options.json);
  return display;
}

void Save(const std::filesystem::path& folder, v1::JobRecord record) {
  *record.mutable_machine() = ThisMachine();
  WriteRecord(folder, WithEarlierChronicle(folder, std::move(record)));
}

}  // namespace

Listing::Listing(boost::asio::io_context& io, const JobDescription& job, v1::Report opening,
                 Tenure tenure, Console& console, Chronicler& chronicler, Questions questions,
                 std::function<void()> on_stop)
    : io_(&io),
      job_(&job),
      tenure_(std::move(tenure)),
      console_(&console),
      chronicler_(&chronicler),
      questions_(std::move(questions)),
      on_stop_(std::move(on_stop)),
      mailbox_(io),
      refresh_(io),
      output_log_({}, tenure_.epoch) {
  const std::filesystem::path root = JobsRoot(CurrentEnvironment());
  if (!root.empty()) folder_ = root / opening.job_id();
  if (!tenure_.folder.empty()) folder_ = tenure_.folder;
  opening.set_status(v1::Report::RUNNING);
  *record_.mutable_report() = std::move(opening);
  *record_.mutable_display() = DisplayOf(job.output);
  *record_.mutable_recipe() = RecipeOf(job);
  *record_.mutable_chronicle() = chronicler.SoFar();
  record_.set_pid(::getpid());
  record_.set_detached(job.detach);
  record_.set_has_deputy(tenure_.gate != nullptr);
  Register();
  KeepRefreshing(Clock::now());
  if (tenure_.epoch > 1) {
    disk_.wait_for(kSuccessorPatience);  // Output needs the folder. But better no log than no job.
    if (!folder_.empty()) KeepOutput();
  } else if (job.detach) {
    try {
      disk_.get();
    } catch (const std::exception& error) {
      throw std::runtime_error(fmt::format(
          "--detach: {}; set DSLAUNCH_JOBS_DIR to a folder for the job's record and logs",
          error.what()));
    }
    KeepOutput();
  }
  const auto on_attempt = [this](Attempt attempt, std::uint32_t node_count, const auto& nodes) {
    output_log_.BeginAttempt(attempt, node_count, nodes);
    chronicler_->BeginAttempt(attempt, nodes);
    WhenCommitted([this] { ReleaseCaller(record_.report().job_id()); });
  };
  const auto on_words = [this](LogLevel level, std::string_view text, WallTime time) {
    output_log_.Say(level, text, time);
    TellCaller(level == LogLevel::kWarning ? fmt::format("warning: {}", text) : text);
  };
  const auto on_output = [this](RankStream source, std::string_view bytes, WallTime time,
                                std::uint64_t offset) {
    output_log_.Write(source, bytes, time, offset);
    chronicler_->OnOutput(source, bytes, time);
  };
  console.SetRecorder(
      Console::Recorder{.on_attempt = on_attempt, .on_output = on_output, .on_words = on_words});
  // A script that starts the nodes one by one must not wait for the others to join.
  if (job.method == LaunchMethod::kJoin) ReleaseCaller(record_.report().job_id());
}

Listing::~Listing() { console_->SetRecorder(std::nullopt); }

void Listing::KeepCouncilFile(v1::CouncilFile file) {
  if (folder_.empty()) return;
  UseDisk([folder = folder_, file = std::move(file)] { WriteCouncilFile(folder, file); });
}

void Listing::DropCouncilFile() {
  if (folder_.empty()) return;
  UseDisk([folder = folder_] { RemoveCouncilFile(folder); });
  disk_.wait_for(kForegroundPatience);
}

void Listing::Adopt(UniqueFd client) {
  if (server_) server_->Serve(std::move(client));
}

void Listing::WhenCommitted(std::function<void()> done) const {
  if (tenure_.gate == nullptr || ending_) {
    done();
  } else {
    tenure_.gate->WhenCommitted(std::move(done));
  }
}

void Listing::Close(const v1::Report& report) {
  *record_.mutable_report() = report;
  *record_.mutable_chronicle() = chronicler_->SoFar();
  if (folder_.empty()) return;
  UseDisk([folder = folder_, record = record_, has_logs = output_queue_ != nullptr] {
    Save(folder, record);
    ::unlink((folder / "socket").c_str());
    if (has_logs) PruneJobs(folder.parent_path());
  });
  disk_.wait_for(job_->detach ? kDetachedPatience : kForegroundPatience);
}

void Listing::UseDisk(std::function<void()> work) {
  std::packaged_task<void()> task([before = disk_, work = std::move(work)]() mutable {
    if (before.valid()) std::exchange(before, {}).wait();
    work();
  });
  disk_ = task.get_future();
  try {
    // Never joined, as a write to a dead mount cannot be interrupted.
    std::thread(std::move(task)).detach();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the future now says so.
  }
}

void Listing::Register() {
  UseDisk([this, folder = folder_, record = record_, is_first = tenure_.epoch == 1,
           send = mailbox_.MakeSender()] {
    if (folder.empty()) throw std::runtime_error("this user has no home");
    MakeJobFolder(folder);
    // First: a record with no socket is a dead job's.
    const auto listener =
        std::make_shared<UniqueFd>(is_first ? ListenInFolder(folder) : ListenForJob(folder));
    Save(folder, record);
    send([this, listener] { Serve(std::move(*listener)); });
    if (record.detached()) {
      PruneJobs(folder.parent_path());
    } else {
      // The exit does not wait for this, and the next job takes up what is left.
      std::thread([folder] { PruneJobsIfMany(folder.parent_path()); }).detach();
    }
  });
}

void Listing::KeepRefreshing(Clock::time_point saved_at) {
  if (folder_.empty() || ending_) return;
  refresh_.StartAfter(kChronicleInterval, [this, saved_at] {
    const bool is_disk_free =
        !disk_.valid() || disk_.wait_for(Duration(0)) == std::future_status::ready;
    if (!is_disk_free || (!chronicler_->TakeNews() && Clock::now() < saved_at + kRecordRefresh)) {
      KeepRefreshing(saved_at);
      return;
    }
    v1::Report report = ReportSoFar();
    report.clear_ranks();
    if (report.has_progress()) report.mutable_progress()->clear_age_seconds();
    WhenCommitted([this, report = std::move(report)] {
      if (ending_ || report.status() != v1::Report::RUNNING) return;
      if (tenure_.gate != nullptr && tenure_.gate->IsAlone()) return;  // It may be a successor's.
      *record_.mutable_report() = report;
      *record_.mutable_chronicle() = chronicler_->SoFar();
      UseDisk([folder = folder_, record = record_] { Save(folder, record); });
      KeepRefreshing(Clock::now());
    });
  });
}

void Listing::Serve(UniqueFd listener) {
  server_.emplace(*io_, std::move(listener),
                  ControlServer::Events{.on_request = std::bind_front(&Listing::Answer, this),
                                        .on_left =
                                            [this](ControlServer::ClientId client) {
                                              if (HasRanks()) questions_.leave(client);
                                            },
                                        .on_unfollowed =
                                            [this] {
                                              if (!job_->detach) output_log_.PushTo(nullptr);
                                            }});
}

void Listing::KeepOutput() {
  if (output_queue_ == nullptr) output_queue_ = &console_->AddQueue(MakeOutputLogSink(folder_));
  output_log_.PushTo(std::bind_front(&WriteQueue::Push, output_queue_));
}

void Listing::Answer(ControlServer::ClientId client, const v1::JobRequest& request,
                     ControlServer::Respond respond) {
  v1::JobReply reply;
  switch (request.kind()) {
    case v1::JobRequest::OUTLINE:
      *reply.mutable_report() = ReportSoFar();
      reply.mutable_report()->clear_ranks();
      if (HasRanks()) reply.set_note(questions_.describe_debuggers());
      break;
    case v1::JobRequest::STATUS:
      MeasureStatus(
          [this, respond, wants_chronicle = request.wants_chronicle()](v1::JobReply status) {
            if (wants_chronicle) *status.mutable_chronicle() = chronicler_->SoFar();
            respond(status);
          });
      return;
    case v1::JobRequest::STACKS:
      reply.set_refusal(WhyNoRanks());
      if (!reply.refusal().empty()) break;
      questions_.collect_stacks([respond = std::move(respond)](const std::string& text) {
        v1::JobReply collected;
        collected.set_stacks(Redact(text));
        respond(collected);
      });
      return;
    case v1::JobRequest::STOP:
      on_stop_();
      WhenCommitted([respond = std::move(respond)] { respond({}); });
      return;
    case v1::JobRequest::FOLLOW:
      if (!ending_) KeepOutput();
      break;
    case v1::JobRequest::ATTACH:
      Attach(client, request, respond);
      return;
    case v1::JobRequest::TYPE:
      if (HasRanks()) questions_.type(client, request.keys());
      return;
    default:
      reply.set_refusal("its launcher is an older dslaunch, which cannot do that");
  }
  respond(reply);
}

void Listing::Attach(ControlServer::ClientId client, const v1::JobRequest& request,
                     const ControlServer::Respond& respond) const {
  const auto show = [respond](v1::DebuggerView view) {
    v1::JobReply shown;
    *shown.mutable_view() = std::move(view);
    respond(shown);
  };
  const auto rank = request.has_rank() ? std::optional(request.rank()) : std::nullopt;
  v1::JobReply refused;
  refused.set_refusal(HasRanks() ? questions_.attach(client, rank, show) : WhyNoRanks());
  if (!refused.refusal().empty()) respond(refused);
}

v1::Report Listing::ReportSoFar() {
  if (ending_) return *ending_;
  const v1::Report& opening = record_.report();
  v1::Report report = questions_.snapshot ? questions_.snapshot() : opening;
  report.set_job_id(opening.job_id());
  report.set_name(opening.name());
  *report.mutable_command() = opening.command();
  report.set_started_at_unix_ms(opening.started_at_unix_ms());
  report.set_log_dir(opening.log_dir());
  chronicler_->Complete(report);
  return Redacted(std::move(report));
}

void Listing::MeasureStatus(const std::function<void(v1::JobReply)>& done) {
  const auto answer = [this, done](const std::vector<v1::RankUsage>& usage) {
    v1::JobReply reply;
    *reply.mutable_report() = ReportSoFar();
    reply.mutable_usage()->Assign(usage.begin(), usage.end());
    reply.set_refusal(WhyNoRanks());
    if (HasRanks()) reply.set_note(questions_.describe_debuggers());
    done(std::move(reply));
  };
  if (HasRanks()) {
    questions_.measure_usage(answer);
  } else {
    answer({});
  }
}

std::string Listing::WhyNoRanks() const {
  if (ending_) return "its ranks have ended, and the launcher waits for its reader or its hooks";
  if (questions_.snapshot) return "";
  return fmt::format("this node joined a job on {}; ask there about the ranks", job_->join.host);
}

}  // namespace dslaunch
