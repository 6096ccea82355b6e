#include "launcher/command/takeover/mirror.h"

#include <fcntl.h>
#include <unistd.h>

#include <map>
#include <system_error>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/event_loop.h"
#include "launcher/base/system_files.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/command/records/output_log.h"
#include "launcher/wire/frames/size_prefix.h"

namespace dslaunch {
namespace {

constexpr std::size_t kLongestPiece = 1U << 20U;

/// By number. The first coordinator's files are on the launching machine anyway.
std::map<std::uint64_t, std::uint64_t> SizesOfLaterLogs(const std::filesystem::path& folder) {
  std::map<std::uint64_t, std::uint64_t> sizes;
  for (const std::uint64_t number : ListOutputLogs(folder)) {
    std::error_code error;
    const std::uintmax_t size = file_size(OutputLogFile(folder, number), error);
    if (!error && number >= FirstOutputLog(2)) sizes[number] = size;
  }
  return sizes;
}

}  // namespace

internal::MirrorRequest MakeMirrorRequest(const std::filesystem::path& folder) {
  internal::MirrorRequest request;
  for (const auto& [number, size] : SizesOfLaterLogs(folder)) {
    (*request.mutable_sizes())[number] = size;
  }
  return request;
}

void MirrorOutput(const std::filesystem::path& folder, const internal::MirrorReply& reply) {
  for (const std::uint64_t number : reply.dropped_files()) {
    ::unlink(OutputLogFile(folder, number).c_str());
  }
  if (reply.file() == 0) return;
  const std::filesystem::path path = OutputLogFile(folder, reply.file());
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  const std::string& data = reply.data();
  if (!file ||
      ::pwrite(file.Get(), data.data(), data.size(), static_cast<off_t>(reply.offset())) < 0) {
    ThrowErrno("cannot write " + path.native());
  }
}

MirrorServer::MirrorServer(boost::asio::io_context& io, Porter& porter,
                           std::filesystem::path folder, std::uint64_t epoch)
    : io_(&io), porter_(&porter), folder_(std::move(folder)), epoch_(epoch) {
  porter.Serve(Errand::kMirror, std::bind_front(&MirrorServer::Serve, this));
}

MirrorServer::~MirrorServer() { porter_->Serve(Errand::kMirror, nullptr); }

void MirrorServer::SetRecord(v1::JobRecord record) {
  *record.mutable_machine() = ThisMachine();
  *news_.mutable_record() = std::move(record);
}

void MirrorServer::WhenCollected(std::function<void()> done) {
  on_collected_ = std::move(done);
  if (is_collected_) Post(*io_, on_collected_);
}

void MirrorServer::Serve(UniqueFd socket) {
  const auto envoy = envoys_.emplace(envoys_.end());
  const auto on_frame = [this, envoy](std::string_view body) {
    internal::MirrorRequest request;
    if (!request.ParseFromString(body)) return;
    if (request.has_all()) {
      is_collected_ = true;
      envoys_.erase(envoy);
      if (on_collected_) on_collected_();
    } else if (auto& frames = *envoy) {
      frames->Send(Framed(Answer(request)));
    }
  };
  envoy->emplace(*io_, std::move(socket), kLongestPiece,
                 FrameSocket::Events{.on_frame = on_frame,
                                     .on_closed = [this, envoy] { envoys_.erase(envoy); }});
}

internal::MirrorReply MirrorServer::Answer(const internal::MirrorRequest& request) const {
  const std::map<std::uint64_t, std::uint64_t> sizes = SizesOfLaterLogs(folder_);
  for (const auto& [number, size] : sizes) {
    const std::uint64_t had = request.sizes().contains(number) ? request.sizes().at(number) : 0;
    if (size <= had) continue;
    const UniqueFd file(::open(OutputLogFile(folder_, number).c_str(), O_RDONLY | O_CLOEXEC));
    internal::MirrorReply piece;
    piece.set_file(number);
    piece.set_offset(had);
    piece.set_data(ReadAt(file.Get(), had, std::min<std::uint64_t>(size - had, kLongestPiece)));
    if (!piece.data().empty()) return piece;
  }
  internal::MirrorReply reply = news_;
  for (const auto& [number, size] : request.sizes()) {
    const bool is_older = !sizes.empty() && number < sizes.rbegin()->first;
    if (number >= FirstOutputLog(epoch_) && is_older && !sizes.contains(number)) {
      reply.add_dropped_files(number);
    }
  }
  return reply;
}

}  // namespace dslaunch
