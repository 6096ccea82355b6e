#include "launcher/command/records/job_json.h"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "launcher/command/records/chronicle.h"
#include "launcher/coordinator/output/report_files.h"
#include "launcher/coordinator/output/safe_text.h"

namespace dslaunch {
namespace {

using Json = nlohmann::ordered_json;

Json ToJson(const v1::RankUsage& usage) {
  return {
      {"cpu_cores", usage.cpu_cores()},
      {"memory_bytes", usage.memory_bytes()},
      {"gpu_percent", usage.has_gpu_percent() ? Json(usage.gpu_percent()) : Json()},
      {"gpu_memory_bytes", usage.has_gpu_memory_bytes() ? Json(usage.gpu_memory_bytes()) : Json()},
      {"paused", usage.is_stopped()}};
}

Json ToJson(const JobView& job) {
  const v1::Report& report = job.record.report();
  Json json = Json::parse(FormatJsonReport(report));
  json["job_id"] = job.id;
  if (!job.record.has_report()) json["status"] = nullptr;
  if (!job.record.has_report() || report.status() == v1::Report::RUNNING) {
    json["exit_code"] = nullptr;
  }
  json["state"] = job.state;
  json["note"] = job.remark.empty() ? Json() : Json(ToUtf8(job.remark));
  json["launcher"] = {{"host", ToUtf8(job.record.machine().host())},
                      {"pid", job.record.pid()},
                      {"detached", job.record.detached()}};
  std::map<Rank, Json> usage;
  for (const v1::RankUsage& one : job.usage) usage[one.rank()] = ToJson(one);
  for (Json& rank : json["ranks"]) rank["usage"] = usage[rank["rank"].get<Rank>()];
  return json;
}

Json ToJson(const v1::CurvePoint& point) {
  return {
      {"seconds", point.seconds()},
      {"attempt", point.attempt()},
      {"step", point.has_step() ? Json(point.step()) : Json()},
      {"loss", point.has_loss() ? Json(point.loss()) : Json()},
      {"diverged", !std::isfinite(point.loss())},
      {"steps_per_second", point.has_steps_per_second() ? Json(point.steps_per_second()) : Json()}};
}

Json ToJson(const v1::Happening& happening) {
  return {{"event", NameEvent(happening.kind())},
          {"seconds", happening.seconds()},
          {"attempt", happening.attempt()},
          {"text", ToUtf8(happening.text())}};
}

}  // namespace

std::string FormatJsonStatus(const JobView& job) { return ToJson(job).dump(2) + '\n'; }

std::string FormatJsonJobList(std::span<const JobView> jobs) {
  Json list = Json::array();
  for (const JobView& job : jobs) {
    list.push_back(ToJson(job));
    list.back().erase("ranks");
  }
  return list.dump(2) + '\n';
}

std::string FormatJsonHistory(const JobView& job) {
  Json json = ToJson(job);
  json["events"] = json["curve"] = Json::array();
  for (const auto& one : job.record.chronicle().happenings()) json["events"].push_back(ToJson(one));
  for (const auto& point : job.record.chronicle().curve()) json["curve"].push_back(ToJson(point));
  return json.dump(2) + '\n';
}

}  // namespace dslaunch
