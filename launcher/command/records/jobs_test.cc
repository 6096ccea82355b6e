#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>
#include <sys/stat.h>

#include <fstream>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/command/records/chronicle.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/command/records/job_view.h"
#include "launcher/command/records/known_job.h"
#include "launcher/command/records/last_lines.h"
#include "launcher/command/records/output_log.h"
#include "launcher/command/records/retention.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

class Jobs : public testing::Test {
 public:
  Jobs() { fs::create_directories(scratch_); }
  ~Jobs() override { fs::remove_all(scratch_); }

 protected:
  static v1::JobRecord Record(v1::Report::Status status, bool detached = false) {
    v1::JobRecord record;
    record.mutable_report()->set_status(status);
    *record.mutable_machine() = ThisMachine();
    record.set_detached(detached);
    return record;
  }

  /// Each is a minute younger than the last.
  fs::path Add(const std::string& tail, const v1::JobRecord& record, std::size_t log_bytes = 0) {
    fs::path folder = root / ("20300101-000000-" + tail);
    MakeJobFolder(folder);
    WriteRecord(folder, record);
    if (log_bytes > 0) std::ofstream(folder / "log.1") << std::string(log_bytes, 'x');
    fs::last_write_time(folder, time_ += 1min);
    return folder;
  }

  [[nodiscard]] std::vector<std::string> Tails() const {
    std::vector<std::string> tails;
    for (const fs::path& folder : ListJobFolders(root)) {
      tails.push_back(folder.native().substr(folder.native().size() - 6));
    }
    return tails;
  }

  /// Prints `lines` as rank 0 of attempt 7.
  static void WriteLog(const fs::path& folder, OutputLogLimits limits,
                       const std::vector<std::string>& lines) {
    const auto sink = MakeOutputLogSink(folder, limits);
    OutputLogWriter writer(limits);
    writer.PushTo(
        [&](const std::string& bytes, const std::string& target) { sink->Write(target, bytes); });
    writer.BeginAttempt(7, 1, {{"here", 0, 1}});
    for (const std::string& line : lines) writer.Write({}, line, {});
  }

  static std::vector<std::string> ReadLines(OutputLogReader& reader) {
    std::vector<std::string> lines;
    while (const auto entry = reader.Next()) {
      if (entry->has_printed()) lines.push_back(entry->printed().text());
    }
    return lines;
  }

 private:
  fs::path scratch_ = fs::temp_directory_path() / ("dslaunch-test-" + RandomHex(12));
  fs::file_time_type time_ = fs::file_time_type::clock::now() - 1h;

 protected:
  /// Too long for a socket's address.
  fs::path root = scratch_ / std::string(120, 'r');
};

TEST_F(Jobs, AFolderIsPrivateAndAMissingHomeIsNotMade) {
  EXPECT_EQ(fs::status(Add("aaaaaa", {})).permissions(), fs::perms::owner_all);
  const fs::path home = root / "gone";
  EXPECT_THROW(MakeJobFolder(home / ".local/state/dslaunch/jobs/1"), std::system_error);
  EXPECT_FALSE(fs::exists(home));
}

TEST_F(Jobs, AnyUniquePartOfAnIdFindsIt) {
  const fs::path first = Add("abc111", {});
  Add("abc222", {});
  EXPECT_EQ(FindJobFolder(root, "c1"), first);
  EXPECT_THAT([&] { return FindJobFolder(root, "abc"); },
              ThrowsMessage<UsageError>(HasSubstr("matches 2 jobs")));
  EXPECT_THAT([&] { return FindJobFolder(root, ".."); },
              ThrowsMessage<UsageError>(HasSubstr("no job of yours")));
}

TEST_F(Jobs, AJobRunsForAsLongAsItsSocketIsOpen) {
  const fs::path folder = Add("aaaaaa", Record(v1::Report::RUNNING));
  UniqueFd listener = ListenInFolder(folder);
  EXPECT_EQ(LookAtJob(folder).state, JobState::kRunning);
  listener.Reset();
  const KnownJob job = LookAtJob(folder);
  EXPECT_EQ(job.state, JobState::kKilled);
  EXPECT_EQ(job.record.report().exit_code(), 125);
}

TEST_F(Jobs, AFolderThatCannotHoldASocketStillHasALauncher) {
  const fs::path folder = root / "20300101-000000-aaaaaa" / RandomHex(12);
  EXPECT_FALSE(LauncherConnection::Open(folder));
  const UniqueFd listener = ListenInFolder(folder);
  EXPECT_TRUE(LauncherConnection::Open(folder));
}

TEST_F(Jobs, AnotherMachinesJobIsNotCalledKilledUntilItsRecordExpires) {
  v1::JobRecord record = Record(v1::Report::RUNNING);
  record.mutable_machine()->set_host("another");
  record.mutable_machine()->set_boot_id("its own");
  const fs::path folder = Add("aaaaaa", record);
  EXPECT_EQ(LookAtJob(folder).state, JobState::kElsewhere);

  record = ReadRecord(folder).value_or(record);
  record.set_written_at_unix_ms(record.written_at_unix_ms() - Duration(73h).count());
  std::ofstream(folder / "record") << record.SerializeAsString();
  EXPECT_EQ(LookAtJob(folder).state, JobState::kKilled);
}

TEST_F(Jobs, ARecordOfAnotherFormatIsNotGuessedAt) {
  const fs::path folder = Add("aaaaaa", Record(v1::Report::SUCCEEDED));
  v1::JobRecord record = LookAtJob(folder).record;
  EXPECT_EQ(LookAtJob(folder).StateName(), "succeeded");
  record.set_format(kRecordFormat + 1);
  std::ofstream(folder / "record") << record.SerializeAsString();
  EXPECT_EQ(LookAtJob(folder).StateName(), "unreadable");
}

RC_GTEST_FIXTURE_PROP(Jobs, ARecordThatIsCutShortIsNeverAnotherEnding, ()) {
  v1::JobRecord record = Record(v1::Report::FAILED);
  record.mutable_report()->set_exit_code(3);
  const fs::path folder = Add("aaaaaa", record);
  fs::resize_file(folder / "record",
                  *rc::gen::inRange<std::uintmax_t>(0, fs::file_size(folder / "record")));
  const KnownJob job = LookAtJob(folder);
  RC_ASSERT(job.state == JobState::kUnreadable || job.record.report().exit_code() == 3);
}

TEST_F(Jobs, QuickRunsEvictNeitherDetachedJobsNorLiveOnesNorStrangers) {
  const UniqueFd listener = ListenInFolder(Add("000001", Record(v1::Report::RUNNING)));
  Add("000002", Record(v1::Report::FAILED, true));
  Add("000003", Record(v1::Report::RUNNING));  // Killed.
  for (const char* tail : {"000004", "000005", "000006"}) Add(tail, Record(v1::Report::SUCCEEDED));
  MakeJobFolder(root / "20300101-000000-000007");  // Starting.
  MakeJobFolder(root / "thesis");
  PruneJobs(root, {.jobs_of_each_kind = 2});
  EXPECT_THAT(Tails(), ElementsAre("000001", "000002", "000005", "000006", "000007"));
  EXPECT_TRUE(fs::exists(root / "thesis"));
}

TEST_F(Jobs, TheOldestLogsGoWhenBytesRunOut) {
  for (const char* tail : {"000001", "000002", "000003"}) {
    Add(tail, Record(v1::Report::SUCCEEDED, true), 10'000);
  }
  PruneJobs(root, {.bytes = 25'000});
  EXPECT_THAT(Tails(), ElementsAre("000002", "000003"));
}

RC_GTEST_FIXTURE_PROP(Jobs, AnOutputLogGivesBackAnyBytes, (const std::vector<std::string>& lines)) {
  const fs::path folder = Add("aaaaaa", {});
  WriteLog(folder, {.file_bytes = 500, .files = 1000}, lines);
  OutputLogReader reader(folder);
  RC_ASSERT(ReadLines(reader) == lines);
}

TEST_F(Jobs, AnEndlessOutputLogKeepsItsStartAndItsEnd) {
  const fs::path folder = Add("aaaaaa", {});
  WriteLog(folder, {.file_bytes = 1, .files = 3}, {"a", "b", "c", "d", "e"});
  OutputLogReader reader(folder);
  std::vector<std::uint64_t> numbers;
  std::string seen;
  while (const auto entry = reader.Next()) {
    numbers.push_back(entry->number());
    seen +=
        entry->has_layout() ? std::to_string(entry->layout().attempt()) : entry->printed().text();
  }
  EXPECT_EQ(seen, "7a7d7e");
  EXPECT_THAT(numbers, ElementsAre(0, 1, 6, 7, 8, 9));
}

TEST_F(Jobs, HalfAnEntryWaitsForItsRest) {
  const fs::path folder = Add("aaaaaa", {});
  WriteLog(folder, {}, {"one", "two!"});
  fs::resize_file(folder / "log.1", fs::file_size(folder / "log.1") - 1);
  OutputLogReader reader(folder);
  EXPECT_THAT(ReadLines(reader), ElementsAre("one"));
  std::ofstream(folder / "log.1", std::ios::app) << '!';
  EXPECT_THAT(ReadLines(reader), ElementsAre("two!"));
}

RC_GTEST_FIXTURE_PROP(Jobs, ADamagedFileDoesNotHideTheNext, (const std::string& damage)) {
  const fs::path folder = Add("aaaaaa", {});
  WriteLog(folder, {.file_bytes = 1}, {"lost", "kept"});
  std::ofstream(folder / "log.1") << damage;
  OutputLogReader reader(folder);
  const std::vector<std::string> lines = ReadLines(reader);
  RC_ASSERT(!lines.empty() && lines.back() == "kept");
}

TEST(LastLines, CountsWholeLinesAcrossBothStreamsAndKeepsWhatIsUnfinished) {
  using testing::FieldsAre;
  LastLines last(2);
  last.Add(1, "one\ntwo\nfo");
  last.Add(2, "three\n");
  last.Add(1, "ur\nprompt: ");
  EXPECT_THAT(std::move(last).Take(), ElementsAre(FieldsAre(2, "three\n"), FieldsAre(1, "four\n"),
                                                  FieldsAre(1, "prompt: ")));
}

TEST_F(Jobs, ASuccessorsRecordKeepsTheEarlierChronicleOnce) {
  const auto record_of = [](double since, std::initializer_list<int> steps) {
    v1::JobRecord record = Record(v1::Report::RUNNING);
    record.mutable_chronicle()->set_since_seconds(since);
    for (const int step : steps) {
      v1::CurvePoint& point = *record.mutable_chronicle()->add_curve();
      point.set_seconds(step);
      point.set_step(step);
    }
    return record;
  };
  const fs::path folder = Add("00000a", record_of(0, {1, 2}));
  for (const v1::JobRecord& later : {record_of(3, {}), record_of(3, {4}), record_of(3, {4, 5})}) {
    WriteRecord(folder, WithEarlierChronicle(folder, later));
  }
  const v1::JobRecord whole = ReadRecord(folder).value_or(v1::JobRecord());
  std::vector<std::int64_t> steps;
  for (const v1::CurvePoint& point : whole.chronicle().curve()) steps.push_back(point.step());
  EXPECT_THAT(steps, ElementsAre(1, 2, 4, 5));
}

JobView RunningJob(Rank ranks) {
  JobView job{.id = "7", .state = "running"};
  v1::Report& report = *job.record.mutable_report();
  report.set_status(v1::Report::RUNNING);
  for (Rank number = 0; number < ranks; ++number) {
    v1::RankReport& rank = *report.add_ranks();
    rank.set_rank(number);
    rank.set_host("a");
    rank.set_state(v1::RankReport::RUNNING);
    job.usage.emplace_back().set_rank(number);
  }
  return job;
}

TEST(StatusTable, HasTheColumnsThatSomeRankFills) {
  JobView job = RunningJob(2);
  v1::Progress& progress = *job.record.mutable_report()->mutable_ranks(0)->mutable_progress();
  progress.set_step(120);
  progress.set_steps_per_second(0.25);
  (*progress.mutable_values())["lo\x1b[2Jss"] = 0.123456;
  job.usage[0].set_cpu_cores(1.5);
  job.usage[0].set_memory_bytes(3U << 29U);
  job.usage[0].set_gpu_percent(97);
  job.usage[1].set_is_stopped(true);
  EXPECT_THAT(FormatStatus(job), testing::EndsWith(R"(
RANK  HOST  STATE    STEP  RATE        CPU   MEMORY   GPU  VALUES
0     a     running  120   4.0 s/step  150%  1.5 GiB  97%  loss=0.1235
1     a     paused   -     -           0%    0 KiB    -    -
)"));
}

TEST(StatusTable, AStaleRateSaysSo) {
  JobView job = RunningJob(1);
  v1::Progress& progress = *job.record.mutable_report()->mutable_ranks(0)->mutable_progress();
  progress.set_is_stale(true);
  progress.set_age_seconds(125.2);
  EXPECT_THAT(FormatStatus(job), HasSubstr("  stale (2 min 5 s)  "));
}

TEST(StatusTable, TheLossIsNeverCrowdedOut) {
  JobView job = RunningJob(1);
  v1::Progress& progress = *job.record.mutable_report()->mutable_ranks(0)->mutable_progress();
  for (const char* name : {"d", "c", "loss", "b", "a"}) (*progress.mutable_values())[name] = 1;
  EXPECT_THAT(FormatStatus(job), testing::EndsWith("  loss=1 a=1 b=1 c=1\n"));
}

TEST(StatusTable, AShortScreenShowsTheRanksInTrouble) {
  JobView job = RunningJob(500);
  job.usage[400].set_is_stopped(true);
  const std::string text = FormatStatus(job, 12);
  EXPECT_EQ(std::ranges::count(text, '\n'), 12);
  EXPECT_THAT(text, HasSubstr("\n400   a     paused"));
  EXPECT_THAT(text, HasSubstr("and 494 more ranks"));
  EXPECT_THAT(FormatStatus(job), Not(HasSubstr("more ranks")));
}

}  // namespace
}  // namespace dslaunch
