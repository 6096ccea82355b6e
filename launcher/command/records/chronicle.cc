#include "launcher/command/records/chronicle.h"

#include <absl/strings/ascii.h>

#include <utility>

#include "launcher/command/records/job_folder.h"
#include "launcher/model/progress/curve.h"

namespace dslaunch {

std::string NameEvent(v1::Happening::Kind kind) {
  return absl::AsciiStrToLower(v1::Happening::Kind_Name(kind));
}

std::vector<v1::Happening> HappeningsAtEnd(const v1::Report& report) {
  std::vector<v1::Happening> happenings;
  if (report.status() == v1::Report::FAILED)
    happenings.emplace_back().set_kind(v1::Happening::FAILURE);
  happenings.emplace_back().set_kind(v1::Happening::END);
  return happenings;
}

void AddHappening(v1::Chronicle& chronicle, v1::Happening happening) {
  constexpr int kMostKept = 200;
  constexpr int kFirstKept = 20;
  auto& all = *chronicle.mutable_happenings();
  if (all.size() >= kMostKept) all.erase(all.begin() + kFirstKept);
  all.Add(std::move(happening));
}

v1::Chronicle SpliceChronicles(const v1::Chronicle& earlier, v1::Chronicle later) {
  const double since = later.since_seconds();
  if (earlier.since_seconds() >= since) return later;
  v1::Chronicle whole;
  whole.set_since_seconds(earlier.since_seconds());
  Curve curve;
  for (const v1::CurvePoint& point : earlier.curve()) {
    if (point.seconds() < since) curve.Add(point);
  }
  for (const v1::CurvePoint& point : later.curve()) curve.Add(point);
  whole.mutable_curve()->Assign(curve.Points().begin(), curve.Points().end());
  for (const v1::Happening& happening : earlier.happenings()) {
    if (happening.seconds() < since) AddHappening(whole, happening);
  }
  for (const v1::Happening& happening : later.happenings()) AddHappening(whole, happening);
  *whole.mutable_last_lines() = (later.last_lines().empty() ? earlier : later).last_lines();
  return whole;
}

v1::JobRecord WithEarlierChronicle(const std::filesystem::path& folder, v1::JobRecord record) {
  if (record.chronicle().since_seconds() == 0) return record;
  if (const std::optional<v1::JobRecord> earlier = ReadRecord(folder)) {
    *record.mutable_chronicle() = SpliceChronicles(earlier->chronicle(), record.chronicle());
  }
  return record;
}

}  // namespace dslaunch
