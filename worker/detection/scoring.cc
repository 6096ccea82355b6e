#include "worker/detection/scoring.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <string_view>
#include <utility>

#include "worker/base/system.h"

namespace dslaunch::worker::detection {
namespace {

/// Every rank's text, one after the other.
std::string JoinTexts(Group& group, const std::string& own) {
  const at::Tensor bytes = at::empty({std::ssize(own)}, at::kByte);
  own.copy(static_cast<char*>(bytes.mutable_data_ptr()), own.size());
  const at::Tensor all = group.Concatenate(bytes).contiguous();
  return {static_cast<const char*>(all.const_data_ptr()), static_cast<std::size_t>(all.numel())};
}

coco::Scores SummarizeTogether(Group& group, coco::Evaluation& evaluation) {
  const std::string own = evaluation.Serialize();
  const at::Tensor sizes = group.Concatenate(at::tensor({std::ssize(own)}, at::kLong));
  const std::string all = JoinTexts(group, own);
  std::string_view rest = all;
  for (int rank = 0; rank < group.Size(); ++rank) {
    const auto size = static_cast<std::size_t>(sizes[rank].item<std::int64_t>());
    if (rank != group.Rank()) evaluation.Merge(rest.substr(0, size));
    rest.remove_prefix(size);
  }
  return evaluation.Summarize();
}

}  // namespace

Assessment Assess(Job& job, Group& group, const Detector& detector, const coco::Dataset& truth) {
  coco::Evaluation evaluation(truth, detector.model->Config().masks && truth.HasMasks());
  std::string entries;
  detector.DetectAll(job, truth, [&](std::size_t image, Picture&, auto detections) {
    evaluation.Add(image, detections);
    entries += coco::FormatResults(truth.images[image], truth.categories, detections);
  });
  return {.scores = SummarizeTogether(group, evaluation), .own_results = std::move(entries)};
}

Assessment AssessFile(Job& job, Group& group, const std::filesystem::path& file,
                      const coco::Dataset& truth) {
  std::optional<coco::Evaluation> evaluation;
  job.Together([&] {
    const coco::Results results = coco::ReadResults(file, truth);
    for (const std::string& notice : results.notices) job.Notice(notice);
    evaluation.emplace(truth, results.has_masks && truth.HasMasks());
    const auto ranks = static_cast<std::size_t>(job.WorldSize());
    for (auto i = static_cast<std::size_t>(job.Rank()); i < truth.images.size(); i += ranks) {
      evaluation->Add(i, results.by_image[i]);
    }
  });
  return {.scores = SummarizeTogether(group, *evaluation)};
}

void Report(Job& job, Group& group, const Assessment& assessment, const coco::Dataset& truth,
            const std::filesystem::path& folder) {
  job.Print(coco::FormatScores(assessment.scores));
  if (folder.empty()) return;
  job.Together([&] {
    if (job.Rank() != 0) return;
    WriteAtomically(folder / "scores.json",
                    coco::ScoresAsJson(assessment.scores, truth.categories));
  });
  if (assessment.own_results) {
    SaveResults(job, group, *assessment.own_results, folder / "results.json");
  }
  job.Print(fmt::format("Saved scores.json{} in {}",
                        assessment.own_results ? " and results.json" : "", folder.string()));
}

void SaveResults(Job& job, Group& group, const std::string& own_entries,
                 const std::filesystem::path& file) {
  const std::string entries = JoinTexts(group, own_entries);
  job.Together([&] {
    if (job.Rank() == 0) coco::WriteResults(file, entries);
  });
}

}  // namespace dslaunch::worker::detection
