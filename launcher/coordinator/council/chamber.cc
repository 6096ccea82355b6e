#include "launcher/coordinator/council/chamber.h"

#include <algorithm>
#include <utility>

#include "launcher/wire/frames/size_prefix.h"

namespace dslaunch {
namespace {

constexpr Duration kRedialPause{50};
constexpr Duration kFarewellPatience = std::chrono::seconds(1);

/// Beyond this, messages to a slow councillor are dropped. It asks for what it has missed.
constexpr std::size_t kLongestCouncilBacklog = 16U << 20U;

}  // namespace

Chamber::Chamber(boost::asio::io_context& io, Porter& porter, Options options, Archive archive)
    : io_(&io),
      porter_(&porter),
      options_(std::move(options)),
      archive_(std::move(archive)),
      council_(options_.self.id(), options_.timeout, archive_.Read(),
               {.send = [this](const auto& message) { Send(message); },
                .archive = std::bind_front(&Chamber::Keep, this)},
               Clock::now()),
      timer_(io) {
  if (!options_.credential) return;
  timer_.StartAfter(Duration(0), [this] { Tick(); });
  porter.Serve(Errand::kCouncil, [this](UniqueFd socket) { Open(std::move(socket), 0); });
}

Chamber::~Chamber() { porter_->Serve(Errand::kCouncil, nullptr); }

void Chamber::Dissolve(std::function<void(bool)> done) {
  on_dissolved_ = std::move(done);
  internal::CouncilMessage message;
  message.set_from(Self().id());
  message.set_promised(council_.State().promised());
  message.set_release(true);
  for (const v1::Councillor& other : council_.Others()) {
    message.set_to(other.id());
    if (council_.Leads()) Send(message);  // Else they are a successor's, which needs them.
    unreleased_.insert(other.id());
  }
  is_dissolved_ = true;
  timer_.StartAfter(unreleased_.empty() ? Duration(0) : kFarewellPatience,
                    [this] { EndDissolution(); });
}

void Chamber::Tick() {
  timer_.StartAfter(council_.TickInterval(), [this] { Tick(); });
  council_.Tick(Clock::now());
  if (on_change_) on_change_();
}

void Chamber::Send(const internal::CouncilMessage& message) {
  Line* line = LineTo(message.to());
  if (line == nullptr) {
    unsent_[message.to()] = Framed(message);
  } else if (auto& socket = line->socket) {
    // A long journal takes a while, and no answer can come before its end.
    if (socket->UnsentBytes() < line->backlog) line->heard_at = Clock::now();
    if (socket->UnsentBytes() < kLongestCouncilBacklog) socket->Send(Framed(message));
    line->backlog = socket->UnsentBytes();
  }
  if (line == nullptr || Clock::now() - line->heard_at > 3 * council_.TickInterval()) {
    Call(message.to());
  }
}

void Chamber::Call(CouncillorId peer) {
  const std::vector<v1::Councillor> others = council_.Others();
  const auto councillor = std::ranges::find(others, peer, &v1::Councillor::id);
  Caller& caller = callers_.try_emplace(peer, *io_, options_.credential).first->second;
  const Clock::time_point now = Clock::now();
  if (councillor == others.end() || caller.IsBusy() || now - called_at_[peer] < kRedialPause)
    return;
  called_at_[peer] = now;
  caller.Call(*councillor, Errand::kCouncil,
              [this, peer](UniqueFd socket) { Open(std::move(socket), peer); });
}

void Chamber::Open(UniqueFd socket, CouncillorId peer) {
  // One from each side may be in use, and a third in the making.
  constexpr std::ptrdiff_t kMostLines = 3;
  if (peer != 0 && std::ranges::count(lines_, peer, &Line::peer) >= kMostLines) {
    lines_.erase(std::ranges::find(lines_, peer, &Line::peer));
  }
  const auto line = lines_.emplace(lines_.end());
  line->peer = peer;
  FrameSocket& frames = line->socket.emplace(
      *io_, std::move(socket), kLongestCouncilFrame,
      FrameSocket::Events{.on_frame = [this, line](std::string_view body) { OnFrame(*line, body); },
                          .on_closed = [this, line] { OnClosed(line); }});
  if (auto frame = unsent_.extract(peer)) frames.Send(std::move(frame.mapped()));
}

void Chamber::OnFrame(Line& line, std::string_view body) {
  internal::CouncilMessage message;
  if (is_dissolved_ || !message.ParseFromString(body)) return;
  line.peer = message.from();
  line.heard_at = Clock::now();
  council_.Receive(message, line.heard_at);
  if (on_change_) on_change_();
}

void Chamber::OnClosed(Lines::iterator line) {
  const CouncillorId peer = line->peer;
  lines_.erase(line);
  if (LineTo(peer) == nullptr) council_.OnDisconnected(peer, Clock::now());
  if (unreleased_.erase(peer) > 0 && unreleased_.empty()) {
    timer_.StartAfter(Duration(0), [this] { EndDissolution(); });
  }
}

Chamber::Line* Chamber::LineTo(CouncillorId peer) {
  Line* best = nullptr;
  for (Line& line : lines_) {
    if (line.peer == peer && (best == nullptr || line.heard_at > best->heard_at)) best = &line;
  }
  return best;
}

void Chamber::Keep(std::span<const internal::Entry> added, bool is_whole) {
  if (is_whole || std::ranges::any_of(added, &internal::Entry::sums_up)) {
    archive_.Add(council_.State(), council_.Journal(), true);
  } else {
    archive_.Add(council_.State(), added, false);
  }
}

void Chamber::EndDissolution() {
  const auto& members = council_.State().members();
  const auto unheard = std::ranges::count_if(
      members, [&](const v1::Councillor& member) { return unreleased_.contains(member.id()); });
  unreleased_.clear();
  std::exchange(on_dissolved_, nullptr)(2 * unheard > members.size());
}

}  // namespace dslaunch
