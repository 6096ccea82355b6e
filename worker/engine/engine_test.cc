#include "worker/engine/engine.h"

#include <gtest/gtest.h>

#include <ATen/ATen.h>

#include <cmath>

#include "worker/base/errors.h"

namespace dslaunch::worker {
namespace {

/// An engine on one rank, for the two weights (1, 1).
struct Trainer {
  explicit Trainer(const EngineConfig& config) : engine(model, config, group) {}

  void Backward(float first, float second, double fraction = 1, bool last = true) {
    engine.Backward(weights.dot(at::tensor({first, second})), fraction, last);
  }
  [[nodiscard]] double Weight(int i) const { return weights[i].item<double>(); }

  torch::nn::Module model;
  at::Tensor weights = model.register_parameter("weights", at::ones({2}));
  at::Tensor frozen = model.register_parameter("frozen", at::ones({1}), /*requires_grad=*/false);
  Group group{RankInfo{}, {}, /*use_gpus=*/false};
  Engine engine;
};

// With no momentum and an epsilon of 1, a step is g / (|g| + 1), which shows the gradient's size.
const EngineConfig kPlain{.optimizer = {.beta1 = 0, .beta2 = 0, .epsilon = 1},
                          .schedule = [](std::int64_t /*update*/) { return 1.0; }};

TEST(Engine, ClipsTheNormOfTheWholeGradientOnlyAboveTheLimit) {
  EngineConfig config = kPlain;
  config.gradient_clipping = 5;
  for (const float scale : {10.0F, 0.5F}) {
    Trainer trainer(config);
    trainer.Backward(3 * scale, 4 * scale);
    trainer.engine.Step();
    const double kept = std::min(1.0F, scale);
    EXPECT_NEAR(trainer.Weight(0), 1 - (3 * kept / ((3 * kept) + 1)), 1e-6);
    EXPECT_NEAR(trainer.Weight(1), 1 - (4 * kept / ((4 * kept) + 1)), 1e-6);
  }
}

TEST(Engine, WeighsSharesByTheirFractionAndIgnoresAnEmptyOne) {
  Trainer trainer(kPlain);
  trainer.Backward(4, 0, 0.75, /*last=*/false);
  trainer.Backward(0, 4, 0.25, /*last=*/false);
  trainer.engine.Backward(at::empty({0, 2}).mv(trainer.weights).mean(), 0);
  trainer.engine.Step();
  EXPECT_NEAR(trainer.Weight(0), 1 - (3.0 / 4), 1e-6);
  EXPECT_NEAR(trainer.Weight(1), 1 - (1.0 / 2), 1e-6);
}

TEST(Engine, AStepClearsTheGradients) {
  Trainer trainer(kPlain);
  trainer.Backward(1, 1);
  trainer.engine.Step();
  trainer.engine.Step();
  EXPECT_NEAR(trainer.Weight(0), 0.5, 1e-6);
}

TEST(Engine, WeightDecayIsDecoupledAndSparesFrozenParameters) {
  EngineConfig config = kPlain;
  config.optimizer.weight_decay = 0.25;
  Trainer trainer(config);
  trainer.engine.Step();
  EXPECT_NEAR(trainer.Weight(0), 0.75, 1e-6);
  EXPECT_EQ(trainer.frozen.item<float>(), 1);
}

}  // namespace
}  // namespace dslaunch::worker
