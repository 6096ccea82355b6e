#include "launcher/coordinator/council/recruiter.h"

#include <spdlog/spdlog.h>

#include <algorithm>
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
  tried_networks_.insert(chamber_->Self().network_id());
  for (const v1::Councillor& other : chamber_->GetCouncil().Others()) {
    tried_networks_.insert(other.network_id());
  }
  Review();
}

void Recruiter::Stop() {
  mail_ = {};
  on_seated_ = nullptr;
  patience_.Cancel();
}

void Recruiter::OnAdmitted(NodeId node) const {
  if (mail_.send) mail_.send(node, announcement_);
}

void Recruiter::OnMessage(NodeId node, const std::string& host, const v1::FromAgent& message) {
  if (message.has_ready()) OnReady(node, host, message.ready());
  if (message.has_appointed()) OnAppointed(node, message.appointed());
}

void Recruiter::OnReady(NodeId node, const std::string& host, const v1::Ready& ready) {
  if (!options_.appoints || !network_of_.emplace(node, ready.network_id()).second) return;
  Candidate& candidate = candidates_.emplace_back(node);
  candidate.councillor.set_host(host);
  candidate.councillor.set_network_id(ready.network_id());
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
  if (const auto network = network_of_.extract(node); network && appointed_.contains(node)) {
    tried_networks_.erase(network.mapped());
  }
  asked_.erase(node);
  if (const auto id = appointed_.extract(node); id && mail_.send) {
    chamber_->GetCouncil().Release(id.mapped(), Clock::now());
  }
}

void Recruiter::Review() {
  const Council& council = chamber_->GetCouncil();
  if (!mail_.send || !council.Leads()) return;
  for (const v1::Councillor& member : council.State().members()) unproven_.erase(member.id());
  Announce();
  Appoint();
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
        "this "
        "one; --no-takeover spares this wait",
        chamber_->GetCouncil().State().members_size());
    std::exchange(on_seated_, nullptr)();
  });
}

void Recruiter::Appoint() {
  std::size_t seated = 1 + chamber_->GetCouncil().Others().size() + asked_.size();
  while (!candidates_.empty() && seated < Council::kMostMembers &&
         unproven_.size() < kMostUnproven) {
    Candidate candidate = std::move(candidates_.front());
    candidates_.pop_front();
    if (!network_of_.contains(candidate.node)) continue;
    if (!tried_networks_.insert(candidate.councillor.network_id()).second) continue;
    std::random_device random;
    candidate.councillor.set_id(std::uniform_int_distribution<CouncillorId>(1)(random));
    unproven_.insert(candidate.councillor.id());
    v1::FromCoordinator message;
    v1::Appointment& appointment = *message.mutable_deputize();
    appointment = options_.appointment;
    *appointment.mutable_councillor() = std::move(candidate.councillor);
    appointment.set_job_age_ns(std::chrono::nanoseconds(Clock::now() - options_.began_at).count());
    asked_.insert(candidate.node);
    mail_.send(candidate.node, std::move(message));
    ++seated;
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
