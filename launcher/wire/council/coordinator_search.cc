#include "launcher/wire/council/coordinator_search.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace dslaunch {
namespace {

constexpr Duration kFirstPause{20};
constexpr Duration kLongestPause{500};

}  // namespace

CoordinatorSearch::CoordinatorSearch(boost::asio::io_context& io, Errand errand,
                                     v1::Succession succession, Events events)
    : io_(&io),
      errand_(errand),
      succession_(std::move(succession)),
      events_(std::move(events)),
      here_(io, nullptr),
      next_round_(io) {}

void CoordinatorSearch::Update(const v1::Succession& succession) { succession_ = succession; }

void CoordinatorSearch::Start() {
  if (next_round_.IsRunning()) return;
  // Not before now, as it takes milliseconds and most jobs never need it.
  if (!credential_ && !succession_.councillors().empty()) {
    credential_ = Credential::Parse(succession_.credential());
  }
  next_round_.StartAfter(Duration(0), [this] { CallAll(kFirstPause); });
}

void CoordinatorSearch::Stop() {
  if (!next_round_.IsRunning()) return;
  next_round_.Cancel();
  here_.HangUp();
  for (Caller& caller : std::views::values(callers_)) caller.HangUp();
  outcomes_.clear();
}

void CoordinatorSearch::CallAll(Duration pause) {
  next_round_.StartAfter(pause, [this, pause] { CallAll(std::min(2 * pause, kLongestPause)); });
  if (errand_ == Errand::kAgent && !here_.IsBusy()) {
    here_.CallHere(succession_.job_id(), errand_, OnAnswerFrom({}));
  }
  for (const v1::Councillor& councillor : succession_.councillors()) {
    Caller& caller = callers_.try_emplace(councillor.id(), *io_, credential_).first->second;
    if (caller.GetState() != Caller::State::kDialling)
      outcomes_[councillor.id()] = caller.GetState();
    if (!caller.IsBusy()) caller.Call(councillor, errand_, OnAnswerFrom(councillor));
  }
  if (IsDeserted()) events_.on_deserted();
}

Porter::Handler CoordinatorSearch::OnAnswerFrom(const v1::Councillor& councillor) {
  return [this, councillor](UniqueFd socket) {
    Stop();
    events_.on_found(std::move(socket), councillor);
  };
}

bool CoordinatorSearch::IsDeserted() const {
  if (errand_ == Errand::kAgent && here_.GetState() != Caller::State::kRefused) return false;
  int gone = 0;
  for (const v1::Councillor& councillor : succession_.councillors()) {
    const Caller::State outcome = outcomes_.at(councillor.id());
    if (outcome == Caller::State::kIdle || outcome == Caller::State::kWaiting) return false;
    if (outcome == Caller::State::kRefused) ++gone;
  }
  return 2 * gone >= succession_.councillors_size();
}

}  // namespace dslaunch
