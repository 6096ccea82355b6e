#include "launcher/model/job/growth.h"

#include <fmt/format.h>

namespace dslaunch {

void Growth::OnAnswer(const event::Event::NodeSaid& said) {
  if (question_ != said.message().question()) return;
  unanswered_.erase(said.node());
  const std::string& refusal = said.message().health().failure();
  if (refusal.empty()) return;
  actions_->emplace_back(action::Warn{
      fmt::format("{}, but stays a spare, since {} would not start its ranks again: {}", arrival_,
                  said.host(), refusal)});
  arrival_.clear();
  question_.reset();
}

std::optional<Failure> Growth::Review(const AttemptState& attempt) {
  if (arrival_.empty()) return std::nullopt;
  if (!question_) {
    action::CheckNodes check{.question = checks_->NewQuestion(), .running = attempt.Number()};
    for (const Member& member : attempt.Members()) check.nodes.push_back(member.node);
    question_ = check.question;
    unanswered_ = {check.nodes.begin(), check.nodes.end()};
    actions_->emplace_back(std::move(check));
  }
  if (!unanswered_.empty()) return std::nullopt;
  return MakeFailure(v1::Cause::RESIZE, 0, arrival_);
}

}  // namespace dslaunch
