#include "launcher/coordinator/surveys.h"

#include <utility>

namespace dslaunch {

void Surveys::MeasureUsage(std::function<void(std::vector<v1::RankUsage>)> done) {
  Ask(v1::Survey::USAGE, [done = std::move(done)](const v1::Surveyed& found) {
    done({found.usage().begin(), found.usage().end()});
  });
}

void Surveys::DescribeStacks(std::function<void(std::string)> done) {
  Ask(v1::Survey::STACKS, [this, done = std::move(done)](const v1::Surveyed& found) {
    const AttemptState* attempt = job_->Latest();
    done(JudgeStacks(attempt == nullptr ? Evidence() : attempt->EvidenceFrom(found)).text);
  });
}

void Surveys::Ask(v1::Survey::Kind kind, std::function<void(const v1::Surveyed&)> done) {
  const AttemptState* attempt = job_->Latest();
  const std::vector<NodeId> nodes =
      attempt == nullptr ? std::vector<NodeId>() : attempt->BusyNodes();
  constexpr Duration kAnswerTime = std::chrono::seconds(3);
  const Duration patience =
      kAnswerTime + (kind == v1::Survey::USAGE ? Duration(0) : kLongestCollection);
  const std::uint64_t question = ++last_question_;
  Open& survey = open_.try_emplace(question, *io_).first->second;
  survey.awaited = {nodes.begin(), nodes.end()};
  survey.done = std::move(done);
  survey.deadline.StartAfter(nodes.empty() ? Duration(0) : patience,
                             [this, question] { Close(question); });

  v1::FromCoordinator message;
  message.set_attempt(attempt == nullptr ? 0 : attempt->Number());
  message.set_question(question);
  message.mutable_survey()->set_kind(kind);
  for (const NodeId node : nodes) fleet_->Send(node, Lane::kControl, message);
}

void Surveys::OnAnswer(NodeId node, std::uint64_t question, const v1::Surveyed& answer) {
  const auto survey = open_.find(question);
  if (survey == open_.end() || survey->second.awaited.erase(node) == 0) return;
  survey->second.answers.MergeFrom(answer);
  if (survey->second.awaited.empty()) Close(question);
}

void Surveys::Close(std::uint64_t question) {
  const auto survey = open_.extract(question);
  survey.mapped().done(survey.mapped().answers);
}

}  // namespace dslaunch
