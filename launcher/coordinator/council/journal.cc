#include "launcher/coordinator/council/journal.h"

#include <algorithm>
#include <stdexcept>

#include "launcher/model/job/events.h"

namespace dslaunch {
namespace {

constexpr std::size_t kMostPassingBytes = 256U << 10U;

internal::Record RecordIn(const internal::Entry& entry) {
  internal::Record record;
  if (!record.ParseFromString(entry.record())) {
    throw std::runtime_error("the job's journal is damaged");
  }
  return record;
}

}  // namespace

Journal::Scope::Scope(Journal* journal) : journal_(journal) {
  if (journal_ != nullptr) ++journal_->scopes_;
}

Journal::Scope::~Scope() {
  if (journal_ != nullptr && --journal_->scopes_ == 0) journal_->cause_ = 0;
}

Journal::Journal(boost::asio::io_context& io, Chamber& chamber, std::string job_id,
                 Clock::time_point began_at)
    : council_(&chamber.GetCouncil()),
      job_id_(std::move(job_id)),
      began_at_(began_at),
      end_of_turn_(io) {
  for (const internal::Entry& entry : council_->Journal()) {
    const internal::Record record = RecordIn(entry);
    Note(record);
    last_cause_ = std::max(last_cause_, record.cause());
    // The job's time must not run backwards, though this machine's clock is slower.
    began_at_ = std::min(began_at_, Clock::now() - std::chrono::nanoseconds(record.time()));
  }
}

void Journal::Add(internal::Record record) {
  if (is_replaying_) return;
  const Scope scope(this);
  if (cause_ == 0) {
    caused_at_ = Now();
    cause_ = ++last_cause_;
  }
  record.set_cause(cause_);
  record.set_time(std::max(event::Ticks(caused_at_), record.event().time()));
  Note(record);
  internal::Entry& entry = unproposed_.emplace_back();
  entry.set_record(record.SerializeAsString());
  entry.set_sums_up(record.has_store_summary());
  entry.set_is_passing(entry.sums_up() || record.has_store_deadline() ||
                       record.heard().message().has_store_request());
  if (entry.sums_up()) {
    summary_bytes_ = entry.record().size();
    passing_bytes_ = 0;
  } else if (entry.is_passing()) {
    passing_bytes_ += entry.record().size();
  }
  ++added_;
  if (!end_of_turn_.IsRunning()) end_of_turn_.StartAfter(Duration(0), [this] { Propose(); });
}

void Journal::Propose() {
  if (sum_up_ && passing_bytes_ > std::max(kMostPassingBytes, summary_bytes_)) Add(sum_up_());
  end_of_turn_.Cancel();
  if (unproposed_.empty() || !council_->Leads()) return;
  council_->Propose(std::exchange(unproposed_, {}), Clock::now());
  proposals_.push_back({.records = added_, .index = council_->State().last()});
  Review();
}

void Journal::Review() {
  while (!proposals_.empty() && proposals_.front().index <= council_->Committed()) {
    committed_ = proposals_.front().records;
    proposals_.pop_front();
  }
  while (!waiters_.empty() && MayTell(waiters_.front().records)) {
    const std::function<void()> done = std::move(waiters_.front().done);
    waiters_.pop_front();
    done();
  }
}

void Journal::GoAlone() {
  is_alone_ = true;
  council_->StayOn();
  Review();
}

void Journal::Replay(const std::function<void(internal::Record&)>& act) {
  const Scope scope(this);
  is_replaying_ = true;
  for (const internal::Entry& entry : council_->Journal()) {
    internal::Record record = RecordIn(entry);
    cause_ = record.cause();
    caused_at_ = event::TimeOf(record.time());
    if (entry.is_passing() && !entry.sums_up()) passing_bytes_ += entry.record().size();
    act(record);
  }
  is_replaying_ = false;
}

Clock::time_point Journal::Now() const {
  return cause_ != 0 ? caused_at_ : Clock::time_point(Clock::now() - began_at_);
}

void Journal::Introduce(v1::Greeting& greeting) const {
  greeting.set_lineage(job_id_);
  greeting.set_epoch(Epoch());
}

bool Journal::IsInOffice() const { return council_->IsInOffice(Clock::now()); }

void Journal::WhenCommitted(std::function<void()> done) {
  if (waiters_.empty() && MayTell(added_)) {
    done();
  } else {
    waiters_.push_back({.records = added_, .done = std::move(done)});
  }
}

void Journal::WhenStored(std::function<void()> done) {
  when_written_([this, done = std::move(done)] { WhenCommitted(done); });
}

bool Journal::MayTell(std::uint64_t records) const {
  return is_alone_ || (records <= committed_ && IsInOffice());
}

void Journal::Note(const internal::Record& record) {
  if (record.has_charter()) charter_ = record.charter();
  if (record.has_ssh_destination()) charter_.set_ssh_destination(record.ssh_destination());
  if (record.has_takeover()) takeovers_.push_back(record.takeover());
}

}  // namespace dslaunch
