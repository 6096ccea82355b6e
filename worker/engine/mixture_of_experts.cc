#include "worker/engine/mixture_of_experts.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <fmt/format.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cmath>

#include "worker/base/errors.h"

namespace dslaunch::worker {
namespace {

using Counts = std::vector<std::int64_t>;

Counts ToCounts(const at::Tensor& on_cpu) {
  const auto* first = on_cpu.const_data_ptr<std::int64_t>();
  return {first, first + on_cpu.numel()};
}

/// An all-to-all whose gradient goes back the way the rows came.
struct ExchangeRows : torch::autograd::Function<ExchangeRows> {
  struct Way : torch::CustomClassHolder {
    Way(Group& ranks, Counts out, Counts in)
        : group(ranks), send(std::move(out)), receive(std::move(in)) {}
    Group& group;
    Counts send;
    Counts receive;
  };

  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& rows,
                            const c10::intrusive_ptr<Way>& way) {
    context->saved_data["way"] = c10::IValue::make_capsule(way);
    return way->group.Exchange(rows, way->send, way->receive);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const auto way =
        c10::static_intrusive_pointer_cast<Way>(context->saved_data["way"].toCapsule());
    return {way->group.Exchange(gradients[0], way->receive, way->send), at::Tensor()};
  }

  static at::Tensor Run(const at::Tensor& rows, Group& group, const Counts& send,
                        const Counts& receive) {
    return group.Size() == 1 ? rows : apply(rows, c10::make_intrusive<Way>(group, send, receive));
  }
};

void RequireDivisible(const ExpertsConfig& config, int ranks) {
  if (ranks % config.parallel_size != 0) {
    throw UsageError(
        fmt::format("experts cannot be spread over {} ranks in a job of {}: the "
                    "expert-parallel size must divide the number of ranks",
                    config.parallel_size, ranks));
  }
  if (config.experts % config.parallel_size != 0) {
    throw UsageError(fmt::format("{} experts cannot be spread evenly over {} ranks: use a multiple",
                                 config.experts, config.parallel_size));
  }
  if (config.gate.top_k < 1 || config.gate.top_k > std::min<std::int64_t>(2, config.experts)) {
    throw UsageError(
        fmt::format("a gate cannot choose {} of {} experts: top-k is 1 or 2, and at "
                    "most the number of experts",
                    config.gate.top_k, config.experts));
  }
}

}  // namespace

MixtureOfExperts::MixtureOfExperts(std::int64_t width, const torch::nn::AnyModule& expert,
                                   const ExpertsConfig& config, Group& group)
    : config_(config) {
  RequireDivisible(config, group.Size());
  const auto parallel = static_cast<int>(config.parallel_size);
  std::vector<int> partners;
  std::vector<int> replicas;
  for (int rank = 0; rank < group.Size(); ++rank) {
    if (rank / parallel == group.Rank() / parallel) partners.push_back(rank);
    if (rank % parallel == group.Rank() % parallel) replicas.push_back(rank);
  }
  partners_ = &group.Subgroup(partners);
  replicas_ = &group.Subgroup(replicas);

  const double bound = 1 / std::sqrt(static_cast<double>(width));
  gate_ = register_parameter("gate", at::empty({config.experts, width}).uniform_(-bound, bound));
  holder_ = register_module("experts", std::make_shared<torch::nn::Module>());

  // Copying draws weights only to overwrite them, and later layers must not depend on how often.
  at::Generator random = at::detail::getDefaultCPUGenerator();
  const at::Tensor random_state = random.get_state();
  own_count_ = config.experts / config.parallel_size;
  for (std::int64_t i = 0; i < own_count_; ++i) {
    holder_->register_module(std::to_string((partners_->Rank() * own_count_) + i),
                             experts_.emplace_back(expert.clone()).ptr());
  }
  random.set_state(random_state);
}

MixtureOfExperts::Output MixtureOfExperts::Forward(const at::Tensor& input) {
  const at::Tensor tokens = input.flatten(0, -2);
  const Routing routing = Route(tokens, gate_, config_.gate, is_training());

  // Only tokens travel, with no padding, so each rank first says how many.
  const at::Tensor outgoing = routing.counts.view({partners_->Size(), own_count_});
  const Counts one_each(static_cast<std::size_t>(partners_->Size()), 1);
  const at::Tensor incoming = partners_->Exchange(outgoing, one_each, one_each).cpu();
  const Counts our_tokens = ToCounts(outgoing.sum(1).cpu());
  const Counts their_tokens = ToCounts(incoming.sum(1));

  at::Tensor rows = tokens.index_select(0, routing.tokens);
  rows = ExchangeRows::Run(rows, *partners_, our_tokens, their_tokens);
  rows = ExchangeRows::Run(RunOwnExperts(rows, incoming), *partners_, their_tokens, our_tokens);
  rows = rows * routing.weights.to(rows.scalar_type()).unsqueeze(1);
  return {.values = at::zeros_like(tokens).index_add(0, routing.tokens, rows).view(input.sizes()),
          .balance_loss = routing.balance_loss};
}

// An expert runs even on no rows, so that every rank's graph is the same.
at::Tensor MixtureOfExperts::RunOwnExperts(const at::Tensor& rows, const at::Tensor& counts) {
  const at::Tensor expert_of_row =
      at::arange(own_count_).repeat(partners_->Size()).repeat_interleave(counts.flatten());
  const at::Tensor order = expert_of_row.argsort(/*stable=*/true, /*dim=*/0).to(rows.device());
  std::vector<at::Tensor> parts =
      rows.index_select(0, order).split_with_sizes(ToCounts(counts.sum(0)));
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = experts_[i].forward(parts[i]);
  return at::cat(parts).index_select(0, order.argsort());
}

std::vector<MixtureOfExperts::Named> MixtureOfExperts::FindIn(const torch::nn::Module& model) {
  std::vector<Named> found;
  if (const auto* layer = model.as<MixtureOfExperts>()) found.push_back({"", layer});
  for (const auto& item : model.named_modules("", /*include_self=*/false)) {
    if (const auto* layer = item.value()->as<MixtureOfExperts>()) {
      found.push_back({item.key() + '.', layer});
    }
  }
  return found;
}

void MixtureOfExperts::AddOtherRanksExperts(const std::string& prefix,
                                            NamedTensors& weights) const {
  for (std::int64_t i = 0; i < own_count_; ++i) {
    for (const auto& item : experts_.front().ptr()->named_parameters()) {
      const auto name_on = [&](int rank) {
        return fmt::format("{}experts.{}.{}", prefix, (rank * own_count_) + i, item.key());
      };
      const at::Tensor all =
          partners_->Concatenate(weights.at(name_on(partners_->Rank())).unsqueeze(0));
      for (int rank = 0; rank < partners_->Size(); ++rank) weights[name_on(rank)] = all[rank];
    }
  }
}

}  // namespace dslaunch::worker
