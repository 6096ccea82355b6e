#include "launcher/coordinator/output/report_files.h"

#include <absl/strings/ascii.h>

#include <nlohmann/json.hpp>

#include "launcher/base/text.h"
#include "launcher/coordinator/output/safe_text.h"
#include "launcher/coordinator/output/timestamp.h"

namespace dslaunch {
namespace {

// Protobuf's own JSON mapping would give base64 for bytes, strings for int64 and no nulls.
using Json = nlohmann::ordered_json;

constexpr int kSchema = 1;

Json OrNull(bool present, Json value) { return present ? std::move(value) : Json(); }

Json TextOrNull(std::string_view bytes) { return OrNull(!bytes.empty(), ToUtf8(bytes)); }

Json Texts(const google::protobuf::RepeatedPtrField<std::string>& all) {
  Json texts = Json::array();
  for (const std::string& bytes : all) texts.push_back(ToUtf8(bytes));
  return texts;
}

Json ToJson(const v1::Progress& progress) {
  Json values = Json::object();
  // NaN and the infinities, which JSON lacks, are written as null.
  const std::map<std::string, double> sorted(progress.values().begin(), progress.values().end());
  for (const auto& [name, value] : sorted) values[ToUtf8(name)] = value;
  return {
      {"step", OrNull(!progress.lacks_step(), progress.step())},
      {"total", OrNull(progress.has_total(), progress.total())},
      {"steps_per_second", OrNull(progress.steps_per_second() > 0, progress.steps_per_second())},
      {"stale", progress.is_stale()},
      {"age_seconds", OrNull(progress.has_age_seconds(), progress.age_seconds())},
      {"source", absl::AsciiStrToLower(v1::Progress::Source_Name(progress.source()))},
      {"values", values}};
}

Json ToJson(const v1::Cause& cause) {
  return {{"kind", absl::AsciiStrToLower(v1::Cause::Kind_Name(cause.kind()))},
          {"rank", OrNull(cause.has_rank(), cause.rank())},
          {"candidates", std::vector<Rank>(cause.candidates().begin(), cause.candidates().end())},
          {"host", TextOrNull(cause.host())},
          {"message", ToUtf8(cause.message())},
          {"exception", TextOrNull(cause.exception())},
          {"last_lines", Texts(cause.last_lines())},
          {"traceback", TextOrNull(cause.traceback())}};
}

Json ToJson(const v1::AbsentNode& node) {
  return {{"host", ToUtf8(node.host())},
          {"state", absl::AsciiStrToLower(v1::AbsentNode::State_Name(node.state()))},
          {"reason", ToUtf8(node.reason())}};
}

Json ToJson(const v1::RankReport& rank) {
  return {{"rank", rank.rank()},
          {"local_rank", rank.local_rank()},
          {"host", ToUtf8(rank.host())},
          {"state", absl::AsciiStrToLower(v1::RankReport::State_Name(rank.state()))},
          {"pid", OrNull(rank.has_pid(), rank.pid())},
          {"exit_code", OrNull(rank.has_exit_code(), rank.exit_code())},
          {"signal", OrNull(rank.has_signal(), SignalName(rank.signal()))},
          {"seconds", rank.seconds()},
          // A rank's progress always has a step.
          {"progress",
           OrNull(rank.has_progress() && !rank.progress().lacks_step(), ToJson(rank.progress()))}};
}

Json ToJson(const v1::AttemptReport& attempt) {
  return {
      {"attempt", attempt.attempt()},
      {"world_size", attempt.world_size()},
      {"node_count", attempt.node_count()},
      {"exit_code", attempt.exit_code()},
      {"cause", OrNull(attempt.has_cause(), ToJson(attempt.cause()))},
      {"seconds", attempt.seconds()},
      {"start_seconds", OrNull(attempt.has_start_seconds(), attempt.start_seconds())},
      {"first_step_seconds",
       OrNull(attempt.has_first_step_seconds(), attempt.first_step_seconds())},
      {"last_step_seconds", OrNull(attempt.has_last_step_seconds(), attempt.last_step_seconds())},
      {"training_seconds", OrNull(attempt.has_training_seconds(), attempt.training_seconds())},
      {"lost_seconds", attempt.lost_seconds()},
      {"repeated_steps", OrNull(attempt.has_repeated_steps(), attempt.repeated_steps())},
      {"warm_ranks", attempt.warm_ranks()}};
}

Json ToJson(const v1::Training& training) {
  return {{"seconds", training.seconds()},
          {"share", training.share()},
          {"is_upper_bound", training.is_upper_bound()}};
}

Json ToJson(const v1::LaunchedCode& code) {
  Json files = Json::array();
  for (const v1::LaunchedCode::File& file : code.files()) {
    files.push_back(
        {{"path", ToUtf8(file.path())}, {"sha256", file.sha256()}, {"edited", file.was_edited()}});
  }
  return {{"directory", ToUtf8(code.directory())},
          {"commit", TextOrNull(code.commit())},
          {"files", files}};
}

Json ToJson(const v1::Takeover& takeover) {
  return {{"host", ToUtf8(takeover.host())},
          {"previous_host", ToUtf8(takeover.previous_host())},
          {"seconds", takeover.seconds()}};
}

}  // namespace

std::string FormatJsonReport(const v1::Report& report) {
  const WallTime started{Duration(report.started_at_unix_ms())};
  Json json = {{"schema", kSchema},
               {"status", absl::AsciiStrToLower(v1::Report::Status_Name(report.status()))},
               {"exit_code", report.exit_code()},
               {"world_size", report.world_size()},
               {"attempts", report.attempts()},
               {"cause", OrNull(report.has_cause(), ToJson(report.cause()))},
               {"job_id", TextOrNull(report.job_id())},
               {"name", TextOrNull(report.name())},
               {"command", Texts(report.command())},
               {"node_count", report.node_count()},
               {"spares", Texts(report.spares())},
               {"absent_nodes", Json::array()},
               {"started_at", OrNull(report.started_at_unix_ms() != 0, UtcTimestamp(started))},
               {"seconds", report.seconds()},
               {"progress", OrNull(report.has_progress(), ToJson(report.progress()))},
               {"training", OrNull(report.has_training(), ToJson(report.training()))},
               {"log_dir", TextOrNull(report.log_dir())},
               {"takeovers", Json::array()},
               {"code", OrNull(report.has_code(), ToJson(report.code()))},
               {"history", Json::array()},
               {"ranks", Json::array()}};
  for (const auto& attempt : report.history()) json["history"].push_back(ToJson(attempt));
  for (const auto& node : report.absent_nodes()) json["absent_nodes"].push_back(ToJson(node));
  for (const auto& takeover : report.takeovers()) json["takeovers"].push_back(ToJson(takeover));
  Json& ranks = json["ranks"];
  for (const v1::RankReport& rank : report.ranks()) ranks.push_back(ToJson(rank));
  return json.dump(2) + '\n';
}

}  // namespace dslaunch
