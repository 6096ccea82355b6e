#include "worker/engine/expert_routing.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <set>

namespace dslaunch::worker {
namespace {

/// Under an identity gate a token is its own logits. All of these prefer expert 0, and then 1.
Routing RouteCrowd(const GateConfig& config, bool training) {
  return Route(at::tensor({40.0F, 20.0F, -20.0F, -20.0F}).repeat({8, 1}), at::eye(4), config,
               training);
}

bool Holds(const at::Tensor& tensor, const std::vector<std::int64_t>& values) {
  return tensor.equal(at::tensor(values));
}

TEST(ExpertRouting, AFullExpertKeepsARandomFew) {
  at::manual_seed(0);
  std::set<std::int64_t> kept;
  for (int trial = 0; trial < 40; ++trial) {
    const Routing routing = RouteCrowd({}, /*training=*/true);
    ASSERT_TRUE(Holds(routing.counts, {2, 0, 0, 0}));
    kept.insert(routing.tokens[0].item<std::int64_t>());
  }
  EXPECT_EQ(kept.size(), 8);
  EXPECT_TRUE(Holds(RouteCrowd({.min_capacity = 5}, /*training=*/true).counts, {5, 0, 0, 0}));
}

TEST(ExpertRouting, Top2FillsPlacesInTokenOrderAndRenormalises) {
  const Routing routing = RouteCrowd({.top_k = 2}, /*training=*/true);
  EXPECT_TRUE(Holds(routing.counts, {4, 4, 0, 0}));
  EXPECT_TRUE(Holds(routing.tokens, {0, 1, 2, 3, 0, 1, 2, 3}));

  const Routing close =
      Route(at::tensor({1.0F, 1.0F, -30.0F}).view({1, 3}), at::eye(3), {.top_k = 2}, true);
  EXPECT_TRUE(close.weights.allclose(at::full({2}, 0.5F)));
}

TEST(ExpertRouting, TheBalanceLossRunsFromOneToTheNumberOfExperts) {
  EXPECT_NEAR(RouteCrowd({}, true).balance_loss.item<double>(), 4, 1e-5);
  EXPECT_NEAR(Route(at::eye(4), at::eye(4), {}, true).balance_loss.item<double>(), 1, 1e-5);
  EXPECT_EQ(Route(at::empty({0, 4}), at::eye(4), {}, true).balance_loss.item<double>(), 0);
}

TEST(ExpertRouting, NoiseMovesTokensInTrainingAndEvaluationDropsAndMovesNone) {
  at::manual_seed(0);
  const at::Tensor tokens = at::tensor({1.001F, 1.0F}).repeat({64, 1});
  for (const auto noise : {GateConfig::Noise::kRSample, GateConfig::Noise::kJitter}) {
    EXPECT_GT(Route(tokens, at::eye(2), {.noise = noise}, true).counts[1].item<int>(), 8);
    EXPECT_TRUE(Holds(Route(tokens, at::eye(2), {.noise = noise}, false).counts, {64, 0}));
  }
}

}  // namespace
}  // namespace dslaunch::worker
