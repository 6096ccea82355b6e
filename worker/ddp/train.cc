// Every rank holds the whole UNet, and takes its share of each batch along paths from noise.

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <chrono>
#include <optional>

#include "worker/base/system.h"
#include "worker/data/batch.h"
#include "worker/ddp/commands.h"
#include "worker/ddp/matcher.h"
#include "worker/ddp/model_files.h"
#include "worker/ddp/progress.h"
#include "worker/ddp/recipe.h"
#include "worker/ddp/showcase.h"
#include "worker/ddp/stream.h"
#include "worker/ddp/unet.h"
#include "worker/distributed/group.h"
#include "worker/engine/checkpoints.h"
#include "worker/engine/engine.h"
#include "worker/engine/weights.h"

namespace dslaunch::worker::ddp {
namespace {

at::Tensor FlowLoss(const UNet& net, Variant variant, const at::Tensor& images) {
  if (images.size(0) == 0) return at::zeros({}, images.options());
  const FlowTargets targets = DrawTargets(variant, MirrorAtRandom(images));
  return at::mse_loss(net.Forward(targets.t, targets.x), targets.velocity);
}

void Train(UNet& net, const Recipe& recipe, const DataSet& data, CheckpointOptions saving,
           const std::filesystem::path& folder, Job& job, Group& group) {
  Engine engine(net, recipe.ForEngine(), group);
  saving.save_every = recipe.save_step;
  Checkpoints checkpoints(job, engine, saving, folder, recipe.Fixed());
  job.Together([&] {
    if (job.Rank() == 0 && engine.Steps() == 0) RequireNoEarlierRun(folder, recipe.model);
  });
  Progress progress(job, recipe, engine, folder);
  Showcase showcase(job, group, recipe, data.test, folder, progress);
  Stream stream(data.train.Size(), static_cast<std::size_t>(recipe.batch_size), recipe.seed,
                group.Rank(), group.Size());

  const bool has_work = engine.Steps() < recipe.total_steps;
  if (has_work) checkpoints.RunStoppably([&] { showcase.Begin(engine); });
  for (std::int64_t step = engine.Steps(); step < recipe.total_steps; step = engine.Steps()) {
    const auto start = std::chrono::steady_clock::now();
    // The data and the draws follow from the step, so a resumed run needs to know nothing else.
    Reseed(group.Device(),
           SeedFor(Draws::kTraining, recipe.seed, (step * group.Size()) + group.Rank()));
    const Batch batch = LoadBatch(data.train, stream.ShareOf(step), group.Device());
    engine.Backward(FlowLoss(net, VariantNamed(recipe.model), batch.images), batch.fraction);
    engine.Step();
    progress.RecordStep(stream.PassOf(step), std::chrono::steady_clock::now() - start);
    if (engine.Steps() < recipe.total_steps && checkpoints.AfterStep()) {
      checkpoints.RunStoppably([&] { showcase.Save(engine); });
    }
  }
  checkpoints.Finish();
  showcase.Save(engine);

  job.Print(
      fmt::format("Finished {} steps{}{}; the results are in {}", engine.Steps(),
                  data.is_demo ? " on the DEMO SET" : "",
                  has_work ? fmt::format(", at {:.3f} steps/s", progress.StepsPerSecond()) : "",
                  folder.string()));
}

}  // namespace

void Run(Job& job, const TrainOptions& options) {
  const std::filesystem::path folder = options.output_dir / options.model;
  std::optional<LoadedModel> initial;
  job.Together([&] {
    if (!options.init_from.empty()) {
      initial = LoadModel({.weights = options.init_from, .num_channel = options.num_channel});
    }
    if (job.Rank() == 0) MakeWritableFolder(folder);
  });
  Group& group = job.Connect(options.device);
  const DataSet data = LoadCifar10(job, options.data, options.source);
  Recipe recipe;
  job.Together([&] {
    recipe = Recipe::From(options, data, initial ? std::optional(initial->shape) : std::nullopt);
  });
  job.RequireSame("the run", recipe.Describe());

  Reseed(at::kCPU, recipe.seed);
  UNet net(recipe.shape, recipe.dropout);
  std::int64_t size = 0;
  for (const at::Tensor& parameter : net.parameters()) size += parameter.numel();
  job.Print(fmt::format("Model: {}, a UNet of {} parameters{}", recipe.model, size,
                        initial ? ", from " + initial->origin : ""));
  if (initial) LoadWeights(net, StateOf(*initial->net), initial->origin);
  initial.reset();

  job.Print(fmt::format("Training: {}; {} steps of {} images in {}, seed {}", group.Describe(),
                        recipe.total_steps, recipe.batch_size, recipe.dtype, recipe.seed));
  NoticeIdleRanks(job, recipe.batch_size);
  if (group.Device().is_cpu() && options.preset.empty() &&
      recipe.total_steps == Recipe().total_steps) {
    job.Notice("this recipe is meant for GPUs: on CPUs, try --preset small");
  }
  Train(net, recipe, data, options.checkpoints, folder, job, group);
}

}  // namespace dslaunch::worker::ddp
