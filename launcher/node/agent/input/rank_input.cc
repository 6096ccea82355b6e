#include "launcher/node/agent/input/rank_input.h"

#include <unistd.h>

#include <utility>
#include <vector>

#include "launcher/node/agent/input/input_waits.h"

namespace dslaunch {
namespace {

constexpr Duration kKeyboardInterval{100};
/// For the next line of a paste.
constexpr Duration kIntervalAfterInput{10};
constexpr Duration kProcInterval{1000};
/// A trainer has hundreds of threads, too many to go through at each look.
constexpr unsigned kLooksPerFullLook = 5;
/// A program turns the echo off first, and then writes its prompt.
constexpr Duration kPromptPatience{2000};

}  // namespace

RankInput::RankInput(boost::asio::io_context& io, OutputCollector& output,
                     std::function<void(v1::FromAgent)> send)
    : io_(&io), output_(&output), send_(std::move(send)), next_look_(io), next_proc_look_(io) {}

void RankInput::Add(Rank rank, pid_t pid, UniqueFd ours) {
  Reader& reader = readers_[rank];
  reader.pid = pid;
  reader.told.set_rank(rank);
  if (::isatty(ours.Get()) != 0) {
    reader.keyboard.emplace(std::move(ours));
    next_look_.StartAfter(kKeyboardInterval, [this] { LookAtKeyboards(); });
  } else {
    pipe_.emplace(*io_, std::move(ours), [this](std::size_t bytes) {
      v1::FromAgent message;
      message.set_input_taken(bytes);
      send_(std::move(message));
    });
  }
  next_proc_look_.StartAfter(kProcInterval, [this] { LookInProc(); });
}

void RankInput::OnInput(const v1::Input& input) {
  const auto found = readers_.find(input.rank());
  if (found == readers_.end()) return;
  Reader& reader = found->second;
  const bool was_seen_in_proc = std::exchange(reader.is_seen_in_proc, false);
  reader.prompt_due_by = {};
  if (!reader.keyboard) {
    pipe_->Offer(input.data());
    Look(input.rank());
  } else if (input.typed()) {
    output_->ExpectPrompt(input.rank());
    reader.keyboard->Type(input.data());
    Look(input.rank());
    next_look_.StartAfter(kIntervalAfterInput, [this] { LookAtKeyboards(); });
    if (was_seen_in_proc) next_proc_look_.StartAfter(kIntervalAfterInput, [this] { LookInProc(); });
  }
  if (input.data().empty() && !input.typed()) Forget(input.rank());
}

void RankInput::Precede(const v1::Output& output) {
  for (const v1::Output::Block& block : output.blocks()) Look(block.rank());
}

void RankInput::OnRankEnded(Rank rank) {
  // The pipe stays, for what the rank has left running.
  if (readers_.contains(rank) && readers_.at(rank).keyboard) Forget(rank);
}

void RankInput::Finish() {
  if (pipe_) pipe_->Close();
  readers_.clear();
}

void RankInput::LookAtKeyboards() {
  if (readers_.empty()) return;
  for (auto& [rank, reader] : readers_) {
    Look(rank);
    if (Clock::now() < reader.prompt_due_by && reader.told.prompt() != PromptOf(rank)) Send(reader);
  }
  next_look_.StartAfter(kKeyboardInterval, [this] { LookAtKeyboards(); });
}

void RankInput::LookInProc() {
  if (readers_.empty()) return;
  struct Question {
    Rank rank;
    pid_t pid;
    std::string file;
    bool in_any_thread;
    bool waits = false;
  };
  std::vector<Question> questions;
  for (const auto& [rank, reader] : readers_) {
    const int fd = reader.keyboard ? reader.keyboard->RanksEnd() : pipe_->EmptyPipe();
    if (fd < 0) continue;
    questions.push_back({.rank = rank,
                         .pid = reader.pid,
                         .file = NameInProc(fd),
                         .in_any_thread = reader.looks_in_vain % kLooksPerFullLook == 0});
  }
  const auto work = [this, questions]() -> BlockingTask::Sequel {
    std::vector<Question> answers = questions;
    for (Question& answer : answers) {
      answer.waits = WaitsToRead(answer.pid, answer.file, answer.in_any_thread);
    }
    return [this, answers = std::move(answers)] {
      for (const Question& answer : answers) {
        if (!readers_.contains(answer.rank)) continue;
        Reader& reader = readers_.at(answer.rank);
        reader.is_seen_in_proc = answer.waits;
        reader.looks_in_vain = answer.waits ? 0 : reader.looks_in_vain + 1;
        Look(answer.rank);
      }
      next_proc_look_.StartAfter(kProcInterval, [this] { LookInProc(); });
    };
  };
  proc_look_.emplace(*io_, work, [](const BlockingTask::Sequel& sequel) { sequel(); });
}

void RankInput::Look(Rank rank) {
  const auto found = readers_.find(rank);
  if (found == readers_.end()) return;
  Reader& reader = found->second;
  const Keyboard::State state = reader.keyboard ? reader.keyboard->Look() : Keyboard::State();
  v1::Asking asking;
  asking.set_rank(rank);
  asking.set_waits(reader.is_seen_in_proc || state.is_being_read || state.hides || state.by_key);
  asking.set_hides(state.hides);
  asking.set_by_key(state.by_key);
  Tell(reader, std::move(asking));
}

void RankInput::Tell(Reader& reader, v1::Asking asking) {
  if (asking.waits() == reader.told.waits() && asking.hides() == reader.told.hides() &&
      asking.by_key() == reader.told.by_key()) {
    return;
  }
  reader.told = std::move(asking);
  reader.prompt_due_by = reader.told.hides() ? Clock::now() + kPromptPatience : Clock::time_point();
  if (reader.told.waits()) output_->ExpectPrompt(reader.told.rank());
  Send(reader);
}

void RankInput::Send(Reader& reader) {
  if (reader.told.waits()) reader.told.set_prompt(PromptOf(reader.told.rank()));
  v1::FromAgent message;
  *message.mutable_asking() = reader.told;
  send_(std::move(message));
}

std::string RankInput::PromptOf(Rank rank) const {
  const std::vector<std::string> lines = output_->TailOf(rank).LastLines();
  return lines.empty() ? "" : lines.back();
}

void RankInput::Forget(Rank rank) {
  v1::Asking no_more;
  no_more.set_rank(rank);
  Tell(readers_.at(rank), std::move(no_more));
  readers_.erase(rank);
}

}  // namespace dslaunch
