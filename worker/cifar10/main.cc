// Data-parallel training on CIFAR-10, after DeepSpeed's example:
//
//   dslaunch --num_gpus 2 worker_cifar10 --download --epochs 2
//
// Every rank runs this file, and sees its own share of each batch. plan.cc has the recipes.

#include <fmt/format.h>
#include <torch/utils.h>

#include "worker/base/system.h"
#include "worker/cifar10/augmentation.h"
#include "worker/cifar10/options.h"
#include "worker/cifar10/plan.h"
#include "worker/cifar10/result.h"
#include "worker/cifar10/training_log.h"
#include "worker/data/batch.h"
#include "worker/distributed/group.h"
#include "worker/distributed/job.h"
#include "worker/engine/checkpoints.h"
#include "worker/engine/engine.h"

namespace dslaunch::worker::cifar10 {
namespace {

// The ranks shuffle alike, split each batch, and meet in the engine to sum their gradients. The
// place in the data follows from the engine's step, so a resumed run needs nothing else.
void Train(Classifier& net, const ImageSet& images, const Plan& plan, Engine& engine,
           TrainingLog& log, Checkpoints& checkpoints) {
  const Group& group = engine.Ranks();
  while (engine.Steps() < plan.steps) {
    const std::int64_t epoch = engine.Steps() / plan.steps_per_epoch;
    const Sampler sampler(Shuffled(images.Size(), plan.seed, epoch), plan.batch_size, group.Rank(),
                          group.Size());
    while (engine.Steps() < std::min(plan.steps, (epoch + 1) * plan.steps_per_epoch)) {
      const Share share =
          sampler.ShareOf(static_cast<std::size_t>(engine.Steps() % plan.steps_per_epoch));
      for (std::size_t pass = 0; pass < plan.accumulation; ++pass) {
        const Share part = share.Part(pass, plan.accumulation);
        Batch batch = LoadBatch(images, part, group.Device());
        if (plan.augments) batch.images = Augment(batch.images, part.items, plan.seed, epoch);
        const at::Tensor loss = net.Loss(batch.images.to(engine.InputType()), batch.labels);
        engine.Backward(loss, batch.fraction, /*last=*/pass + 1 == plan.accumulation);
      }
      engine.Step();
      log.Record(share.batch_size);
      checkpoints.AfterStep();
    }
  }
  checkpoints.Finish();
}

// Each image goes to one rank, and the ranks add up their counts at the end.
std::vector<Score> Test(Classifier& net, const ImageSet& images, Engine& engine) {
  Group& group = engine.Ranks();
  const torch::NoGradGuard no_grad;
  net.eval();
  engine.ShareBuffers();
  const auto counters = torch::dtype(torch::kLong).device(group.Device());
  const torch::Tensor correct = torch::zeros({ImageSet::kClasses}, counters);
  const torch::Tensor total = torch::zeros({ImageSet::kClasses}, counters);

  const Sampler sampler(InOrder(images.Size()), /*batch_size=*/500, group.Rank(), group.Size());
  for (std::size_t i = 0; i < sampler.BatchCount(); ++i) {
    const Batch batch = LoadBatch(images, sampler.ShareOf(i), group.Device());
    const torch::Tensor hits =
        net.Scores(batch.images.to(engine.InputType())).argmax(1).eq(batch.labels);
    correct.index_add_(0, batch.labels, hits.to(torch::kLong));
    total.index_add_(0, batch.labels, torch::ones_like(batch.labels));
  }
  group.Sum(correct);
  group.Sum(total);

  std::vector<Score> scores;
  scores.reserve(ImageSet::kClasses);
  for (std::int64_t label = 0; label < total.size(0); ++label) {
    scores.push_back({correct[label].item<std::int64_t>(), total[label].item<std::int64_t>()});
  }
  return scores;
}

void Work(Job& job, std::span<const char* const> arguments) {
  // Whatever may fail runs Together, so that the user hears of it once, and before training.
  Options options;
  job.Together([&] { options = ParseOptions(arguments); });
  const bool saves = job.Rank() == 0 && !options.output_dir.empty();
  job.Together([&] {
    if (saves) MakeWritableFolder(options.output_dir);
  });
  Group& group = job.Connect(options.device);
  const DataSet data = LoadCifar10(job, options.data, options.source);

  std::optional<Plan> planned;
  job.Together([&] { planned.emplace(options, data, group); });
  const Plan& plan = *planned;
  job.RequireSame("the run", plan.Describe());
  job.RequireSame("the config", options.config.content, "Give every node the same file.");
  job.Print(fmt::format("Training: {}; {}", group.Describe(), plan.Describe()));
  if (!options.config.notice.empty()) job.Notice(options.config.notice);
  NoticeIdleRanks(job, static_cast<std::int64_t>(plan.batch_size));

  torch::manual_seed(plan.seed);
  std::unique_ptr<Classifier> net;
  job.Together([&] { net = MakeModel(options, data, group); });
  Engine engine(*net, plan.engine, group);
  SeedEachRank(group, plan.seed);
  Checkpoints checkpoints(job, engine, options.checkpoints, options.output_dir, plan.identity);
  MetricsLog metrics(saves ? options.output_dir : "", engine.Steps());

  TrainingLog log(job, plan, engine, metrics);
  Train(*net, data.train, plan, engine, log, checkpoints);
  Result result{
      .world_size = group.Size(), .steps = engine.Steps(), .images_per_second = log.Finish()};
  result.classes = Test(*net, data.test, engine);

  const Metric accuracy{"accuracy", result.Overall().Percent() / 100};
  job.Print(FormatAccuracy(result, data));
  job.ReportProgress(result.steps, {accuracy, {"images_per_second", result.images_per_second}});
  metrics.Write(result.steps, {accuracy});
  const NamedTensors weights = engine.Weights();
  if (saves) {
    SaveSafetensors(weights, options.output_dir / "model.safetensors");
    WriteAtomically(options.output_dir / "result.json", FormatJson(result, data));
    job.Print("Saved the model, result and metrics in " + options.output_dir.string());
  }
}

}  // namespace
}  // namespace dslaunch::worker::cifar10

int main(int argc, char** argv) {
  using dslaunch::worker::Job;
  return Job::Run([&](Job& job) { dslaunch::worker::cifar10::Work(job, {argv + 1, argv + argc}); });
}
