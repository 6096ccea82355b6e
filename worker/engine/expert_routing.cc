#include "worker/engine/expert_routing.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace dslaunch::worker {
namespace {

at::Tensor WithGumbelNoise(const at::Tensor& logits) {
  return logits - at::empty_like(logits).exponential_().log_();
}

at::Tensor CountEach(const at::Tensor& choices, std::int64_t experts) {
  return at::zeros({experts}, choices.options()).index_add_(0, choices, at::ones_like(choices));
}

}  // namespace

Routing Route(const at::Tensor& tokens, const at::Tensor& gate, const GateConfig& config,
              bool training) {
  const std::int64_t count = tokens.size(0);
  const std::int64_t experts = gate.size(0);
  const GateConfig::Noise noise = training ? config.noise : GateConfig::Noise::kNone;

  at::Tensor input = tokens.to(at::kFloat);
  if (noise == GateConfig::Noise::kJitter)
    input = input * at::empty_like(input).uniform_(0.99, 1.01);
  const at::Tensor logits = at::linear(input, gate);
  const at::Tensor probabilities = logits.softmax(1);

  const at::Tensor scores = logits.detach();
  const bool samples = noise == GateConfig::Noise::kRSample && config.top_k == 1;
  const at::Tensor first = (samples ? WithGumbelNoise(scores) : scores).argmax(1);
  const auto per_token = 1 / static_cast<double>(std::max<std::int64_t>(1, count));
  const at::Tensor balance = (probabilities.sum(0) * CountEach(first, experts)).sum() *
                             (static_cast<double>(experts) * per_token * per_token);

  // The choices, in the order in which they claim places.
  at::Tensor token = at::arange(count, first.options());
  at::Tensor expert = first;
  if (config.top_k == 2) {
    const at::Tensor rest =
        (training ? WithGumbelNoise(scores) : scores)
            .scatter(1, first.unsqueeze(1), -std::numeric_limits<float>::infinity());
    token = at::cat({token, token});
    expert = at::cat({first, rest.argmax(1)});
  } else if (training) {
    token = at::randperm(count, first.options());
    expert = first.index_select(0, token);
  }

  at::Tensor counts = CountEach(expert, experts);
  at::Tensor order = expert.argsort(/*stable=*/true, /*dim=*/0);
  if (training) {
    const double even = static_cast<double>(config.top_k * count) / static_cast<double>(experts);
    const std::int64_t capacity = std::max(
        config.min_capacity, static_cast<std::int64_t>(std::ceil(config.capacity_factor * even)));
    const at::Tensor starts =
        (counts.cumsum(0) - counts).index_select(0, expert.index_select(0, order));
    order = order.masked_select(at::arange(order.size(0), order.options()) - starts < capacity);
    counts = counts.clamp_max(capacity);
  }
  token = token.index_select(0, order);
  expert = expert.index_select(0, order);

  at::Tensor weights = probabilities.flatten().index_select(0, (token * experts) + expert);
  if (config.top_k == 2) {
    const at::Tensor sums = at::zeros({count}, weights.options()).index_add(0, token, weights);
    weights =
        weights / sums.index_select(0, token).clamp_min(std::numeric_limits<float>::epsilon());
  }
  return {.tokens = token, .weights = weights, .counts = counts, .balance_loss = balance};
}

}  // namespace dslaunch::worker
