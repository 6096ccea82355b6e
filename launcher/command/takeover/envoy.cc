#include "launcher/command/takeover/envoy.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <set>
#include <system_error>
#include <utility>

#include "launcher/base/system.h"
#include "launcher/base/system_files.h"
#include "launcher/command/records/chronicle.h"
#include "launcher/command/records/control_socket.h"
#include "launcher/command/records/council_file.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/command/takeover/mirror.h"
#include "launcher/coordinator/output/report_files.h"
#include "launcher/wire/frames/size_prefix.h"

namespace dslaunch {
namespace {

constexpr Duration kMirrorInterval{100};
constexpr Duration kMirrorPatience = std::chrono::seconds(10);

std::string Reframed(std::string_view body) {
  std::string frame(kSizePrefix, '\0');
  frame += body;
  FillSizePrefix(frame);
  return frame;
}

/// A launcher that has lost touch with its job writes a report, which the true ending replaces. Any
/// other that is there may be a later job's.
bool MayWriteReport(const std::string& path, const v1::Report& report) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) return ::access(path.c_str(), F_OK) != 0;
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const std::string text = file ? ReadFromStart(file.Get()) : "";
  return text.find(fmt::format(R"("job_id": "{}")", report.job_id())) != std::string::npos ||
         text.find(fmt::format(R"("job_id" value="{}")", report.job_id())) != std::string::npos;
}

}  // namespace

Envoy::Envoy(boost::asio::io_context& io, std::filesystem::path folder, v1::CouncilFile file,
             Events events)
    : io_(&io),
      folder_(std::move(folder)),
      file_(std::move(file)),
      events_(std::move(events)),
      search_(io, Errand::kMirror, file_.succession(),
              {.on_found = std::bind_front(&Envoy::OnFound, this),
               .on_deserted = [this] { OnDeserted(); }}),
      timer_(io),
      record_watch_(io) {
  Search();
  record_watch_.StartAfter(Duration(0), [this] { WatchRecord(); });
}

void Envoy::Search() {
  if (has_all_) {
    events_.on_done();
    return;
  }
  acceptor_.reset();
  clients_.clear();
  stopper_.reset();
  mirror_.reset();
  search_.Start();
  timer_.StartAfter(kLongestSeparation, events_.on_done);
}

void Envoy::OnFound(UniqueFd socket, const v1::Councillor& coordinator) {
  coordinator_ = coordinator;
  mirror_.emplace(*io_, std::move(socket), kLongestCouncilFrame,
                  FrameSocket::Events{.on_frame = std::bind_front(&Envoy::OnReply, this),
                                      .on_closed = [this] { Search(); }});
  Ask();
}

void Envoy::OnDeserted() const {
  const std::optional<v1::JobRecord> record = ReadRecord(folder_);
  if (record && record->report().status() != v1::Report::RUNNING &&
      file_.launching_host() == HostName()) {
    WriteReports(record->report());
    RemoveCouncilFile(folder_);
  }
  events_.on_deserted();
}

void Envoy::Ask() {
  internal::MirrorRequest request = MakeMirrorRequest(folder_);
  request.set_has_all(has_all_);
  if (mirror_) mirror_->Send(Framed(request));
  timer_.StartAfter(kMirrorPatience, [this] { Search(); });
}

void Envoy::OnReply(std::string_view body) {
  internal::MirrorReply reply;
  if (!reply.ParseFromString(body)) return;
  MirrorOutput(folder_, reply);
  if (reply.file() == 0) OnNews(reply);
  const bool has_more = reply.file() != 0 || has_all_;
  timer_.StartAfter(has_more ? Duration(0) : kMirrorInterval, [this] { Ask(); });
}

void Envoy::OnNews(const internal::MirrorReply& news) {
  const v1::JobRecord& record = news.record();
  const bool is_at_home = file_.launching_host() == HostName();
  if (record.report().status() != v1::Report::RUNNING) {
    if (is_at_home) WriteReports(record.report());
    WriteRecord(folder_, WithEarlierChronicle(folder_, record));
    if (is_at_home) RemoveCouncilFile(folder_);
    ::unlink((folder_ / "socket").c_str());
    has_all_ = true;
    return;
  }
  const std::optional<v1::JobRecord> ours = ReadRecord(folder_);
  if (ours && ours->report().status() == v1::Report::RUNNING &&
      (ours->pid() != record.pid() || ours->machine().host() != record.machine().host())) {
    WriteRecord(folder_, WithEarlierChronicle(folder_, record));
  }
  if (!news.succession().councillors().empty() &&
      news.succession().SerializeAsString() != file_.succession().SerializeAsString()) {
    *file_.mutable_succession() = news.succession();
    search_.Update(news.succession());
    WriteCouncilFile(folder_, file_);
  }
  const bool is_stopping = stopper_ && (stopper_->caller.IsBusy() || stopper_->there);
  if (!is_stopping && IsStopOwed(folder_)) PassOwedStopOn();
  if (!acceptor_) {
    acceptor_.emplace(*io_, ListenForJob(folder_), std::bind_front(&Envoy::Serve, this));
  }
}

void Envoy::Serve(UniqueFd socket) {
  const auto client = clients_.emplace(clients_.end(), *io_, search_.GetCredential());
  const auto end = [this, client] { clients_.erase(client); };
  const auto ask = [client](std::string_view body) {
    client->unsent += Reframed(body);
    if (auto& there = client->there) there->Send(std::exchange(client->unsent, {}));
  };
  FrameSocket& here = client->here.emplace(*io_, std::move(socket), kLongestCouncilFrame,
                                           FrameSocket::Events{.on_frame = ask, .on_closed = end});
  client->caller.Call(coordinator_, Errand::kControl, [this, client, &here, end](UniqueFd line) {
    const auto answer = [&here](std::string_view body) { here.Send(Reframed(body)); };
    FrameSocket& there =
        client->there.emplace(*io_, std::move(line), kLongestCouncilFrame,
                              FrameSocket::Events{.on_frame = answer, .on_closed = end});
    if (!client->unsent.empty()) there.Send(std::exchange(client->unsent, {}));
  });
}

void Envoy::PassOwedStopOn() {
  Client& client = stopper_.emplace(*io_, search_.GetCredential());
  client.caller.Call(coordinator_, Errand::kControl, [this, &client](UniqueFd line) {
    v1::JobRequest request;
    request.set_kind(v1::JobRequest::STOP);
    const auto on_taken = [this](std::string_view) { ForgetOwedStop(folder_); };
    client.there
        .emplace(*io_, std::move(line), kLongestCouncilFrame,
                 FrameSocket::Events{.on_frame = on_taken, .on_closed = [] {}})
        .Send(Framed(request));
  });
}

void Envoy::WatchRecord() {
  if (has_all_) return;
  const std::optional<v1::JobRecord> record = ReadRecord(folder_);
  if (record && (record->report().status() == v1::Report::RUNNING ||
                 record->machine().host() == file_.launching_host())) {
    record_watch_.StartAfter(kMirrorInterval, [this] { WatchRecord(); });
    return;
  }
  if (record && file_.launching_host() == HostName()) {
    WriteReports(record->report());
    RemoveCouncilFile(folder_);
  }
  events_.on_done();
}

void Envoy::WriteReports(const v1::Report& report) const {
  const auto if_ours = [&](const std::string& path) {
    return MayWriteReport(path, report) ? path : "";
  };
  std::set<std::filesystem::path> stalled;
  try {
    WriteReportFiles(
        {.report_file = if_ours(file_.report_file()), .junit_file = if_ours(file_.junit_file())},
        report, stalled);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the record has it too.
  }
}

}  // namespace dslaunch
