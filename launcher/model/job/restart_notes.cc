#include "launcher/model/job/restart_notes.h"

#include <fmt/format.h>

#include <cstddef>
#include <utility>

namespace dslaunch {
namespace {

/// The nodes of a large job all say the same, or nearly.
bool IsWorthSaying(std::set<std::string>& said, const std::string& text) {
  constexpr std::size_t kMostSaid = 16;
  return said.size() < kMostSaid && said.insert(text).second;
}

}  // namespace

void RestartNotes::Note(const std::string& host, const v1::FromAgent& message,
                        action::List& actions) {
  const v1::RestartNews& news = message.restart_news();
  std::string text;
  if (news.has_warm_rank()) {
    ++warm_ranks_[message.attempt()];
  } else if (news.has_code()) {
    for (const v1::LaunchedCode::File& file : news.code().files()) {
      digests_.emplace(file.path(), file.sha256());
    }
    if (!code_) code_.emplace(news.code()).clear_files();
  } else if (news.has_notice() && IsWorthSaying(notices_, news.notice())) {
    text = fmt::format("on {}, {}", host, news.notice());
  } else if (news.has_cold_reason() &&
             IsWorthSaying(cold_reasons_[message.attempt()], news.cold_reason())) {
    text = fmt::format("on {}, a rank starts cold: {}", host, news.cold_reason());
  } else if (news.has_edited_path() && edited_.insert(news.edited_path()).second) {
    text = fmt::format("{} has changed; the job runs it as it was launched (see --restart-edited)",
                       news.edited_path());
  }
  if (!text.empty()) actions.emplace_back(action::Say{std::move(text)});
}

void RestartNotes::Complete(v1::Report& report) const {
  for (v1::AttemptReport& attempt : *report.mutable_history()) {
    const auto warm = warm_ranks_.find(attempt.attempt());
    if (warm != warm_ranks_.end()) attempt.set_warm_ranks(warm->second);
  }
  if (!code_) return;
  *report.mutable_code() = *code_;
  for (const auto& [path, digest] : digests_) {
    v1::LaunchedCode::File& file = *report.mutable_code()->add_files();
    file.set_path(path);
    file.set_sha256(digest);
    file.set_was_edited(edited_.contains(path));
  }
}

}  // namespace dslaunch
