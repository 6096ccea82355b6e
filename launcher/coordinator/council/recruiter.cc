#include "launcher/coordinator/council/recruiter.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <optional>
#include <random>
#include <utility>

namespace dslaunch {
namespace {

constexpr Duration kDeputyStartPatience = std::chrono::seconds(10);
constexpr Duration kCallPatience = std::chrono::seconds(2);

/// After so many, a firewall is in the way.
constexpr std::size_t kMostUnproven = 8;

}  // namespace

Recruiter::Recruiter(boost::asio::io_context& io, Chamber& chamber, Options options)
    : chamber_(&chamber), options_(std::move(options)), patience_(io) {}

void Recruiter::Start(Mail mail) {
  mail_ = std::move(mail);
  has_started_ = true;
  Review();
}

void Recruiter::Stop() {
  mail_ = {};
  on_seated_ = nullptr;
  patience_.Cancel();
}

void Recruiter::Convene() {
  is_convened_ = true;
  Review();
}

void Recruiter::OnAdmitted(NodeId node) const {
  if (mail_.send) mail_.send(node, announcement_);
}

void Recruiter::OnMessage(NodeId node, const std::string& host, const v1::FromAgent& message) {
  if (message.has_ready()) OnReady(node, host, message.ready());
  if (message.has_appointed()) OnAppointed(node, message.appointed());
}

void Recruiter::OnReady(NodeId node, const std::string& host, const v1::Ready& ready) {
  if (!options_.appoints || !node_of_network_.emplace(ready.network_id(), node).second) return;
  machines_[node].set_host(host);
  machines_[node].set_network_id(ready.network_id());
  candidates_.insert(node);
  Review();
}

void Recruiter::OnAppointed(NodeId node, const v1::Councillor& councillor) {
  asked_.erase(node);
  AwaitSeating();
  if (councillor.port() != 0) appointed_[node] = councillor.id();
  // Even if the job is over: it has to be released.
  if (councillor.port() != 0 && has_started_) {
    chamber_->GetCouncil().Invite(councillor, Clock::now());
  }
  Review();
}

void Recruiter::OnDropped(NodeId node) {
  // It may come back with another agent.
  if (const auto machine = machines_.extract(node)) {
    node_of_network_.erase(machine.mapped().network_id());
  }
  candidates_.erase(node);
  asked_.erase(node);
  Unseat(node);
}

void Recruiter::Review() {
  const Council& council = chamber_->GetCouncil();
  if (!mail_.send || !council.Leads()) return;
  for (const v1::Councillor& member : council.State().members()) unproven_.erase(member.id());
  Announce();
  Reseat();
  if (on_seated_ && asked_.empty() && council.IsSettled()) {
    patience_.StartAfter(Duration(0), std::exchange(on_seated_, nullptr));
  }
}

void Recruiter::WhenSeated(std::function<void()> done) {
  on_seated_ = std::move(done);
  AwaitSeating();
  Review();
}

void Recruiter::AwaitSeating() {
  if (!on_seated_) return;
  patience_.StartAfter(asked_.empty() ? kCallPatience : kDeputyStartPatience, [this] {
    spdlog::warn(
        "only {} of the job's machines could be reached for its journal, so it may not outlive "
        "this one; --no-takeover spares this wait",
        chamber_->GetCouncil().State().members_size());
    std::exchange(on_seated_, nullptr)();
  });
}

void Recruiter::Reseat() {
  while (is_convened_ && unproven_.size() < kMostUnproven) {
    const NodeSeats seats = Seats();
    for (const NodeId node : seats.taken) candidates_.erase(node);
    const std::optional<SeatChange> change = SpreadCouncil(seats, candidates_);
    if (!change) return;
    if (change->leaver) {
      // One at a time, so that the council is never short of more than that.
      if (!asked_.empty() || !chamber_->GetCouncil().IsSettled()) return;
      if (!appointed_.contains(*change->leaver)) return;
      Unseat(*change->leaver);
      candidates_.insert(*change->leaver);
    }
    Appoint(change->entrant);
  }
}

NodeSeats Recruiter::Seats() const {
  const Council& council = chamber_->GetCouncil();
  NodeSeats seats{.count = Council::kMostMembers, .taken = asked_};
  const auto seat = [&](const v1::Councillor& councillor) -> std::optional<NodeId> {
    const auto found = node_of_network_.find(councillor.network_id());
    if (found != node_of_network_.end()) return *seats.taken.insert(found->second).first;
    if (seats.count > 0) --seats.count;
    return std::nullopt;
  };
  seats.leader = seat(chamber_->Self());
  for (const v1::Councillor& other : council.Others()) {
    if (!council.HasReleased(other.id())) seat(other);
  }
  return seats;
}

void Recruiter::Appoint(NodeId node) {
  v1::FromCoordinator message;
  v1::Appointment& appointment = *message.mutable_deputize();
  appointment = options_.appointment;
  *appointment.mutable_councillor() = machines_.at(node);
  std::random_device random;
  appointment.mutable_councillor()->set_id(std::uniform_int_distribution<CouncillorId>(1)(random));
  appointment.set_job_age_ns(std::chrono::nanoseconds(Clock::now() - options_.began_at).count());
  unproven_.insert(appointment.councillor().id());
  candidates_.erase(node);
  asked_.insert(node);
  mail_.send(node, std::move(message));
}

void Recruiter::Unseat(NodeId node) {
  if (const auto id = appointed_.extract(node); id && mail_.send) {
    chamber_->GetCouncil().Release(id.mapped(), Clock::now());
  }
}

void Recruiter::Announce() {
  std::vector<v1::Councillor> all = chamber_->GetCouncil().Others();
  if (chamber_->Self().port() != 0) all.push_back(chamber_->Self());
  const auto id = &v1::Councillor::id;
  if (announcement_.has_succession() &&
      std::ranges::equal(all, announcement_.succession().councillors(), {}, id, id)) {
    return;
  }
  v1::Succession& succession = *announcement_.mutable_succession();
  succession.set_job_id(options_.appointment.job_id());
  succession.set_credential(options_.appointment.credential());
  succession.mutable_councillors()->Assign(all.begin(), all.end());
  mail_.send_to_all(announcement_);
  options_.on_succession(succession);
}

}  // namespace dslaunch
