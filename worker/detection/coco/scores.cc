#include <fmt/ranges.h>

#include <array>
#include <string>
#include <vector>

#include "worker/detection/coco/evaluation.h"
#include "worker/detection/coco/json_text.h"

namespace dslaunch::worker::coco {
namespace {

struct SummaryRow {
  const char* name;
  const char* iou;
  const char* area;
  int detections;
};

constexpr const char* kAnyIou = "0.50:0.95";
constexpr std::array<SummaryRow, 12> kSummaryRows{{
    {"AP", kAnyIou, "all", 100},
    {"AP50", "0.50", "all", 100},
    {"AP75", "0.75", "all", 100},
    {"APs", kAnyIou, "small", 100},
    {"APm", kAnyIou, "medium", 100},
    {"APl", kAnyIou, "large", 100},
    {"AR1", kAnyIou, "all", 1},
    {"AR10", kAnyIou, "all", 10},
    {"AR100", kAnyIou, "all", 100},
    {"ARs", kAnyIou, "small", 100},
    {"ARm", kAnyIou, "medium", 100},
    {"ARl", kAnyIou, "large", 100},
}};

std::string FormatStatistics(std::string text, const Statistics& statistics) {
  for (std::size_t i = 0; i < kSummaryRows.size(); ++i) {
    const SummaryRow& row = kSummaryRows[i];
    text += fmt::format("\n Average {} @[ IoU={:<9} | area={:>6} | maxDets={:>3} ] = {:.3f}",
                        row.name[1] == 'P' ? "Precision  (AP)" : "Recall     (AR)", row.iou,
                        row.area, row.detections, statistics.summary[i]);
  }
  return text;
}

std::string StatisticsAsJson(const Statistics& statistics, std::span<const Category> categories) {
  std::string named;
  for (std::size_t i = 0; i < kSummaryRows.size(); ++i) {
    named += fmt::format(R"("{}": {}, )", kSummaryRows[i].name, statistics.summary[i]);
  }
  std::vector<std::string> rows;
  rows.reserve(categories.size());
  for (std::size_t i = 0; i < categories.size(); ++i) {
    rows.push_back(fmt::format(R"({{"id": {}, "name": {}, "AP": {}}})", categories[i].id,
                               ToJson(categories[i].name), statistics.ap_by_category.at(i)));
  }
  return fmt::format(R"({{{}"stats": [{}], "AP_by_category": [{}]}})", named,
                     fmt::join(statistics.summary, ", "), fmt::join(rows, ", "));
}

}  // namespace

std::string FormatScores(const Scores& scores) {
  std::string text = FormatStatistics("Boxes (bbox):", scores.boxes);
  if (scores.masks) text += FormatStatistics("\nMasks (segm):", *scores.masks);
  return text;
}

std::string ScoresAsJson(const Scores& scores, std::span<const Category> categories) {
  return fmt::format(R"({{"schema": 1, "bbox": {}, "segm": {}}})",
                     StatisticsAsJson(scores.boxes, categories),
                     scores.masks ? StatisticsAsJson(*scores.masks, categories) : "null");
}

}  // namespace dslaunch::worker::coco
