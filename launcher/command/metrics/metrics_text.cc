#include "launcher/command/metrics/metrics_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <cmath>
#include <map>
#include <string_view>
#include <utility>

#include "launcher/base/types.h"
#include "launcher/coordinator/output/safe_text.h"
#include "launcher/coordinator/output/summary.h"

namespace dslaunch {
namespace {

constexpr Rank kMostRanksWithMetrics = 1024;

std::string Label(std::string_view name, std::string_view value) {
  return fmt::format(
      R"({}="{}")", name,
      absl::StrReplaceAll(ToUtf8(value), {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}));
}

struct Metric {
  std::string_view name;
  std::string_view help;
};

/// Keeps each metric's samples together, as the format demands.
class Exposition {
 public:
  explicit Exposition(std::string job_labels) : job_labels_(std::move(job_labels)) {}

  void Add(Metric metric, double value, std::string_view labels = "") {
    std::string& text = metrics_[metric.name];
    if (text.empty()) {
      text = fmt::format("# HELP dslaunch_{0} {1}\n# TYPE dslaunch_{0} {2}\n", metric.name,
                         metric.help, metric.name.ends_with("_total") ? "counter" : "gauge");
    }
    std::string number = std::isnan(value) ? "NaN" : fmt::format("{}", value);
    if (std::isinf(value)) number = value > 0 ? "+Inf" : "-Inf";
    text += fmt::format("dslaunch_{}{{{}{}{}}} {}\n", metric.name, job_labels_,
                        labels.empty() ? "" : ",", labels, number);
  }

  [[nodiscard]] std::string Text() const {
    std::string all;
    for (const auto& [name, text] : metrics_) all += text;
    return all;
  }

 private:
  std::string job_labels_;
  std::map<std::string_view, std::string> metrics_;
};

void AddProgress(Exposition& all, const v1::Progress& progress) {
  if (!progress.lacks_step()) {
    all.Add({"step", "The job's latest step."}, static_cast<double>(progress.step()));
  }
  if (progress.has_total()) {
    all.Add({"planned_steps", "The step that it will end with."},
            static_cast<double>(progress.total()));
  }
  if (progress.has_age_seconds()) {
    all.Add({"progress_age_seconds", "Time since that step."}, progress.age_seconds());
    if (progress.steps_per_second() > 0) {
      all.Add({"steps_per_second", "Absent while it is stale."}, progress.steps_per_second());
    }
  }
  for (const auto& [name, value] : progress.values()) {
    if (name == "loss") {
      all.Add({"loss", "The latest training loss."}, value);
    } else {
      all.Add({"value", "Another number that the job has given."}, value, Label("key", name));
    }
  }
}

void AddUsage(Exposition& all, const v1::RankUsage& usage, std::string_view labels) {
  all.Add({"rank_cpu_cores", "Cores kept busy by the rank and its descendants."}, usage.cpu_cores(),
          labels);
  all.Add({"rank_memory_bytes", "Their memory."}, static_cast<double>(usage.memory_bytes()),
          labels);
  if (usage.has_gpu_percent()) {
    all.Add({"rank_gpu_busy_ratio", "How busy its GPU is."}, usage.gpu_percent() / 100.0, labels);
  }
  if (usage.has_gpu_memory_bytes()) {
    all.Add({"rank_gpu_memory_bytes", "Its memory on GPUs."},
            static_cast<double>(usage.gpu_memory_bytes()), labels);
  }
}

void AddRanks(Exposition& all, const v1::JobReply& status) {
  std::map<Rank, const v1::RankUsage*> usage;
  for (const v1::RankUsage& one : status.usage()) usage[one.rank()] = &one;
  std::map<int, int> counts;
  for (const v1::RankReport& rank : status.report().ranks()) {
    ++counts[rank.state()];
    if (rank.rank() >= kMostRanksWithMetrics) continue;
    const std::string labels =
        Label("rank", std::to_string(rank.rank())) + ',' + Label("host", rank.host());
    if (rank.has_progress() && !rank.progress().lacks_step()) {
      all.Add({"rank_step", "The rank's latest step."}, static_cast<double>(rank.progress().step()),
              labels);
    }
    if (const v1::RankUsage* used = usage[rank.rank()]) AddUsage(all, *used, labels);
  }
  for (int state = v1::RankReport::State_MIN; state <= v1::RankReport::State_MAX; ++state) {
    all.Add({"ranks", "The ranks of this attempt, by state."}, counts[state],
            Label("state", absl::AsciiStrToLower(v1::RankReport::State_Name(state))));
  }
}

}  // namespace

std::string FormatMetrics(const v1::JobReply& status) {
  const v1::Report& report = status.report();
  // Prometheus keeps the label `job` for itself.
  Exposition all(Label("job_id", report.job_id()) + ',' + Label("job_name", report.name()));
  all.Add({"running", "1 until the job has ended."},
          report.status() == v1::Report::RUNNING ? 1 : 0);
  all.Add({"elapsed_seconds", "Time since the job began."}, report.seconds());
  all.Add({"restarts_total", "Attempts after the first."}, CountRestarts(report));
  all.Add({"nodes", "The nodes of this attempt."}, report.node_count());
  all.Add({"spare_nodes", "Nodes that stand by."}, report.spares_size());
  all.Add({"absent_nodes", "Nodes that are lost or unfit."}, report.absent_nodes_size());
  if (report.has_training()) {
    all.Add({"training_ratio", "The share of the time spent training."}, report.training().share());
  }
  if (report.has_progress()) AddProgress(all, report.progress());
  AddRanks(all, status);
  return all.Text();
}

}  // namespace dslaunch
