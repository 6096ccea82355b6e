#include "launcher/model/job/inquest.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <utility>

#include "launcher/base/text.h"
#include "launcher/model/diagnosis/places.h"
#include "launcher/model/diagnosis/watchdog_words.h"

namespace dslaunch {
namespace {

/// A connection breaks when its peer leaves, or the network fails. A rank that is merely late
/// breaks none.
bool ExplainsBrokenConnection(const Finding& finding, const Evidence& evidence) {
  return finding.is_proof || std::ranges::any_of(evidence.stacks, [&](const v1::RankStack& stack) {
           return stack.rank() == finding.OddRank() && IsLeaving(stack);
         });
}

/// A rank that only stood at another line, and then gave up like the rest, was waiting too.
bool StillHolds(const Finding& earlier, const Finding& last, const Evidence& evidence) {
  const std::optional<Rank> odd = earlier.OddRank();
  return odd && !last.is_proof && last.OddRank().value_or(*odd) == *odd &&
         (earlier.rests_on_records || std::ranges::binary_search(last.suspects, *odd) ||
          !std::ranges::binary_search(evidence.victims, *odd));
}

/// The line of a victim's that says most.
std::string WordsOf(const v1::Cause& victim) {
  v1::RankEnded end;
  *end.mutable_last_lines() = victim.last_lines();
  end.set_traceback(victim.traceback());
  const std::optional<Traceback> exception = ExceptionOf(end);
  return exception ? exception->exception : "";
}

}  // namespace

void Attribute(Failure& failure, const Diagnosis& diagnosis, const AttemptState& attempt) {
  const Finding& finding = diagnosis.finding;
  failure.AddLine(diagnosis.text);
  failure.cause.clear_rank();
  failure.cause.clear_host();
  if (const auto odd = finding.OddRank(); odd && *odd < attempt.Ranks().size()) {
    failure.cause.set_rank(*odd);
    failure.cause.set_host(attempt.Ranks()[*odd].host());
  } else {
    failure.cause.mutable_candidates()->Assign(finding.suspects.begin(), finding.suspects.end());
  }
}

void Inquest::Hear(const v1::RankEnded& end) {
  if (IsVictim(BlameOf(end))) {
    victims_.push_back(end.rank());
  } else if (!end.last_lines().empty()) {
    last_lines_[end.rank()] = end.last_lines();
  }
  if (end.has_record()) last_records_[end.rank()] = end.record();
  if (auto record = RecordFromWatchdog(end)) watchdog_records_.push_back(std::move(*record));
}

Failure Inquest::Conclude(const AttemptState& attempt,
                          const std::optional<Diagnosis>& earlier) const {
  const Failure& first = *attempt.Cause();
  if (attempt.Ranks().size() == 1) return first;
  const Evidence evidence = Gather(attempt);
  Diagnosis diagnosis = JudgeStacks(evidence);
  const bool has_waited = attempt.BlameOfCause() == Blame::kWaitedInVain;
  if (has_waited && earlier && StillHolds(earlier->finding, diagnosis.finding, evidence)) {
    diagnosis = *earlier;  // The victims were alive then, so it has their stacks too.
  } else if (!has_waited && !ExplainsBrokenConnection(diagnosis.finding, evidence) &&
             diagnosis.finding.OddRank()) {
    diagnosis.finding.suspects.clear();
    diagnosis.text =
        "no rank is known to have broken it, so suspect the network\n" + diagnosis.text;
  }

  const std::optional<Rank> odd = diagnosis.finding.OddRank();
  const std::string what = has_waited ? "a collective could not finish" : "a connection broke";
  Failure failure = first;
  failure.cause.set_message(odd ? fmt::format("rank {} on {} {}", *odd,
                                              attempt.Ranks().at(*odd).host(),
                                              std::ranges::binary_search(evidence.finished, *odd)
                                                  ? "left while other ranks still needed it"
                                                  : "did not keep step with the other ranks")
                                : what + ", and no rank failed by itself");
  if (has_waited) failure.cause.set_kind(v1::Cause::HANG);
  Attribute(failure, diagnosis, attempt);
  const std::string& account = first.cause.message();
  if (odd && odd != first.cause.rank()) {
    failure.AddLine("The first to give up: " + account.substr(0, account.find('\n')));
    failure.AddLine(WordsOf(first.cause));
    // Its lines would pass for the odd rank's.
    failure.cause.clear_last_lines();
    failure.cause.clear_traceback();
    if (last_lines_.contains(*odd)) *failure.cause.mutable_last_lines() = last_lines_.at(*odd);
  } else {
    failure.AddLine("The first to give up: " + account);
  }
  return failure;
}

Evidence Inquest::Gather(const AttemptState& attempt) const {
  Evidence evidence = attempt.EvidenceFrom(survivors_);
  evidence.victims = victims_;
  std::ranges::sort(evidence.victims);
  // A victim that was slow to exit is no longer where it waited.
  std::erase_if(evidence.stacks, [&](const v1::RankStack& stack) {
    return std::ranges::binary_search(evidence.victims, stack.rank());
  });
  std::map<Rank, v1::RankRecord> records = last_records_;
  for (v1::RankRecord& record : evidence.records) records[record.rank()] = std::move(record);
  evidence.records.clear();
  for (auto& [rank, record] : records) evidence.records.push_back(std::move(record));
  if (evidence.records.empty()) evidence.records = watchdog_records_;
  return evidence;
}

}  // namespace dslaunch
