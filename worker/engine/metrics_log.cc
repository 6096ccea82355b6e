#include "worker/engine/metrics_log.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <chrono>
#include <fstream>
#include <string>

#include "worker/base/json_file.h"
#include "worker/engine/tensorboard.h"

namespace dslaunch::worker {
namespace {

double UnixSeconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// The lines of the file up to this step, without one that a crash cut short.
std::string LinesUpTo(const std::filesystem::path& path, std::int64_t step) {
  std::ifstream file(path);
  std::string kept;
  for (std::string line; step > 0 && std::getline(file, line);) {
    const nlohmann::json record = ParseStrictJson(line);
    if (record.contains("step") && record["step"] <= step) kept += line + '\n';
  }
  return kept;
}

}  // namespace

MetricsLog::MetricsLog(const std::filesystem::path& folder, std::int64_t first_step) {
  if (folder.empty()) return;
  MakeWritableFolder(folder / "tensorboard");
  const std::filesystem::path lines = folder / "metrics.jsonl";
  WriteAtomically(lines, LinesUpTo(lines, first_step));
  lines_.emplace(lines, O_WRONLY | O_APPEND);

  // TensorBoard reads a folder's files in the order of their names.
  const double now = UnixSeconds();
  events_.emplace(folder / "tensorboard" / fmt::format("events.out.tfevents.{:.6f}.dslaunch", now),
                  O_WRONLY | O_CREAT | O_APPEND);
  events_->Write(tensorboard::Opening(now, first_step == 0 ? 0 : first_step + 1));
}

void MetricsLog::Write(std::int64_t step, const std::vector<Metric>& metrics) {
  if (!lines_) return;
  const double now = UnixSeconds();
  nlohmann::ordered_json record{{"schema", 1}, {"step", step}, {"time", now}};
  for (const Metric& metric : metrics) record[metric.name] = metric.value;
  lines_->Write(record.dump() + '\n');
  events_->Write(tensorboard::Scalars(now, step, metrics));
}

}  // namespace dslaunch::worker
