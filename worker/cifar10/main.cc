// Data-parallel training on CIFAR-10, after DeepSpeed's example:
//
//   dslaunch --num_gpus 2 worker_cifar10 --download --epochs 2
//
// Every rank runs this file, holds the whole model and sees its own share of each batch.

#include <fmt/format.h>
#include <torch/utils.h>

#include "worker/base/system.h"
#include "worker/cifar10/net.h"
#include "worker/cifar10/options.h"
#include "worker/cifar10/result.h"
#include "worker/cifar10/training_log.h"
#include "worker/distributed/group.h"
#include "worker/distributed/job.h"
#include "worker/engine/batch.h"
#include "worker/engine/engine.h"
#include "worker/engine/safetensors.h"

namespace dslaunch::worker::cifar10 {
namespace {

// 1. Config: how the engine turns gradients into updates.
constexpr EngineConfig kConfig{
    .optimizer = {.beta1 = 0.8, .beta2 = 0.999, .epsilon = 1e-8, .weight_decay = 3e-7},
    .schedule = {.min_rate = 0, .max_rate = 1e-3, .steps = 1000},
    .gradient_clipping = 1.0,
};

// 2. Train. The ranks shuffle alike, split each batch, and meet in Step to sum their gradients.
double Train(Net& net, const ImageSet& images, const Plan& plan, Job& job, Group& group) {
  Engine engine(net, kConfig, group);
  TrainingLog log(job, plan, engine);

  for (std::int64_t epoch = 0; epoch < plan.Epochs(); ++epoch) {
    const Sampler sampler(Shuffled(images.Size(), plan.seed, epoch), plan.batch_size, group.Rank(),
                          group.Size());
    for (std::size_t i = 0; i < sampler.BatchCount() && engine.Steps() < plan.steps; ++i) {
      const Batch batch = LoadBatch(images, sampler.ShareOf(i), group.Device());
      const torch::Tensor loss = torch::cross_entropy_loss(net.Forward(batch.images), batch.labels);
      engine.Backward(loss, batch.fraction);
      engine.Step();
      log.Record(batch, loss);
    }
  }
  return log.Finish();
}

// 3. Test. Each image goes to one rank, and the ranks add up their counts at the end.
std::vector<Score> Test(Net& net, const ImageSet& images, Group& group) {
  const torch::NoGradGuard no_grad;
  net.eval();
  const auto counters = torch::dtype(torch::kLong).device(group.Device());
  const torch::Tensor correct = torch::zeros({ImageSet::kClasses}, counters);
  const torch::Tensor total = torch::zeros({ImageSet::kClasses}, counters);

  const Sampler sampler(InOrder(images.Size()), /*batch_size=*/500, group.Rank(), group.Size());
  for (std::size_t i = 0; i < sampler.BatchCount(); ++i) {
    const Batch batch = LoadBatch(images, sampler.ShareOf(i), group.Device());
    const torch::Tensor hits = net.Forward(batch.images).argmax(1).eq(batch.labels);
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

  const Plan plan(options, data);
  job.RequireSame("the run", plan.Describe(), "Give every node the same flags.");
  job.Print(fmt::format("Training: {}; {}", group.Describe(), plan.Describe()));
  if (std::cmp_less(plan.batch_size, group.Size())) {
    job.Notice(fmt::format("a batch of {} leaves some of the {} ranks idle: raise --batch-size",
                           plan.batch_size, group.Size()));
  }

  torch::manual_seed(plan.seed);
  Net net;
  Result result{.world_size = group.Size(), .steps = plan.steps};
  result.images_per_second = Train(net, data.train, plan, job, group);
  result.classes = Test(net, data.test, group);

  job.Print(FormatAccuracy(result, data));
  job.ReportProgress(plan.steps, {{"accuracy", result.Overall().Percent() / 100},
                                  {"images_per_second", result.images_per_second}});
  if (saves) {
    SaveParameters(net, options.output_dir / "model.safetensors");
    WriteAtomically(options.output_dir / "result.json", FormatJson(result, data));
    job.Print("Saved model.safetensors and result.json in " + options.output_dir.string());
  }
}

}  // namespace
}  // namespace dslaunch::worker::cifar10

int main(int argc, char** argv) {
  using dslaunch::worker::Job;
  return Job::Run([&](Job& job) { dslaunch::worker::cifar10::Work(job, {argv + 1, argv + argc}); });
}
