#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "dslaunch/v1/succession.pb.h"
#include "launcher/base/event_loop.h"
#include "launcher/base/timer.h"
#include "launcher/command/records/chronicler.h"
#include "launcher/command/records/control_server.h"
#include "launcher/command/records/output_log.h"
#include "launcher/coordinator/output/console.h"
#include "launcher/model/description/job_description.h"
#include "launcher/wire/streams/link_gate.h"

namespace dslaunch {

/// Which of a job's coordinators a launcher is.
struct Tenure {
  LinkGate* gate = nullptr;  ///< Null unless the job outlives its coordinator.
  std::uint64_t epoch = 1;
  bool is_at_home = true;  ///< On the launching machine.
  bool has_other_machines = false;
  // A successor's:
  std::int64_t started_at_unix_ms = 0;
  std::filesystem::path folder;  ///< The first one's, if it can be seen from here.
};

/// A launcher's side of `dslaunch ps` and the rest: its record, its socket and its kept output.
///
/// A foreground job never waits for the disk to start, and never fails over it. Its output is kept
/// only while `dslaunch logs -f` watches.
class Listing {
 public:
  /// Only a job's coordinator can answer these. None is called after OnEnded.
  struct Questions {
    std::function<v1::Report()> snapshot;
    std::function<void(std::function<void(std::vector<v1::RankUsage>)>)> measure_usage;
    std::function<void(std::function<void(std::string)>)> collect_stacks;
    std::function<std::string()> describe_debuggers;
    /// Returns why not, or else nothing.
    std::function<std::string(ControlServer::ClientId, std::optional<Rank>,
                              std::function<void(v1::DebuggerView)>)>
        attach;
    std::function<void(ControlServer::ClientId, v1::DebuggerKeys)> type;
    std::function<void(ControlServer::ClientId)> leave;
  };

  /// `opening` has the job's id, name, command, start and log folder. Starts threads. Throws only
  /// for a detached job, which would be lost without its folder.
  Listing(boost::asio::io_context& io, const JobDescription& job, v1::Report opening, Tenure tenure,
          Console& console, Chronicler& chronicler, Questions questions,
          std::function<void()> on_stop);
  Listing(const Listing&) = delete;
  Listing& operator=(const Listing&) = delete;
  ~Listing();

  [[nodiscard]] const v1::JobRecord& Record() const { return record_; }
  /// Empty if the user has no home.
  [[nodiscard]] const std::filesystem::path& Folder() const { return folder_; }

  [[nodiscard]] v1::Report ReportSoFar();
  /// With what the ranks use, if they still run. It calls back later then.
  void MeasureStatus(const std::function<void(v1::JobReply)>& done);

  void KeepCouncilFile(v1::CouncilFile file);
  void DropCouncilFile();
  /// Takes a command's connection that has come from another machine.
  void Adopt(UniqueFd client);

  /// The ranks are gone, though the launcher may still wait for its reader.
  void OnEnded(const v1::Report& report) { ending_ = report; }

  /// Records how the job ended, and waits a bounded time for the disk.
  void Close(const v1::Report& report);
  /// Hangs up on the commands that wait for this process to exit.
  void StopServing() { server_.reset(); }

 private:
  /// Runs `work` on a thread of its own, after all work before it.
  void UseDisk(std::function<void()> work);
  void Register();
  /// What a command is told must hold, whichever coordinator it next asks.
  void WhenCommitted(std::function<void()> done) const;
  /// Saves the record now and then, so that a launcher that is killed leaves its chronicle.
  void KeepRefreshing(Clock::time_point saved_at);
  void Serve(UniqueFd listener);
  void KeepOutput();
  void Answer(ControlServer::ClientId client, const v1::JobRequest& request,
              ControlServer::Respond respond);
  void Attach(ControlServer::ClientId client, const v1::JobRequest& request,
              const ControlServer::Respond& respond) const;
  [[nodiscard]] bool HasRanks() const { return !ending_ && questions_.snapshot; }
  [[nodiscard]] std::string WhyNoRanks() const;

  boost::asio::io_context* io_;
  const JobDescription* job_;
  Tenure tenure_;
  Console* console_;
  Chronicler* chronicler_;
  Questions questions_;
  std::function<void()> on_stop_;
  std::filesystem::path folder_;
  v1::JobRecord record_;
  std::optional<v1::Report> ending_;
  Mailbox mailbox_;
  std::shared_future<void> disk_;
  Timer refresh_;
  OutputLogWriter output_log_;
  WriteQueue* output_queue_ = nullptr;
  std::optional<ControlServer> server_;
};

}  // namespace dslaunch
