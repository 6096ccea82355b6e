#include "worker/ddp/unet.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <string_view>
#include <utility>

#include "worker/ddp/group_norm.h"

namespace dslaunch::worker::ddp {
namespace {

namespace nn = torch::nn;

constexpr std::array<std::int64_t, 4> kWidths = {1, 2, 2, 2};
constexpr std::int64_t kHeadChannels = 64;
constexpr std::int64_t kColours = 3;
constexpr std::int64_t kImageSide = 32;

/// Registers a new module under a dotted name, making the empty modules that lie on the way.
template <typename Module, typename... Arguments>
std::shared_ptr<Module> Add(nn::Module& parent, const std::string& name,
                            const Arguments&... arguments) {
  const std::size_t dot = name.find('.');
  if (dot == std::string::npos) {
    return parent.register_module(name, std::make_shared<Module>(arguments...));
  }
  const std::string first = name.substr(0, dot);
  if (!parent.named_children().contains(first)) Add<nn::Module>(parent, first);
  return Add<Module>(*parent.named_children()[first], name.substr(dot + 1), arguments...);
}

auto AddConv(nn::Module& parent, const std::string& name, std::int64_t in, std::int64_t out,
             std::int64_t size = 3, std::int64_t stride = 1) {
  auto conv = Add<nn::Conv2dImpl>(
      parent, name, nn::Conv2dOptions(in, out, size).stride(stride).padding(size / 2));
  conv->weight.set_data(conv->weight.detach().contiguous(at::MemoryFormat::ChannelsLast));
  return conv;
}

/// A residual branch starts out adding nothing.
template <typename Module>
std::shared_ptr<Module> Zeroed(std::shared_ptr<Module> module) {
  for (const at::Tensor& parameter : module->parameters()) parameter.detach().zero_();
  return module;
}

auto AddTimeEmbedding(nn::Module& net, std::int64_t channels) {
  const auto first = Add<nn::LinearImpl>(net, "time_embed.0", channels, 4 * channels);
  const auto second = Add<nn::LinearImpl>(net, "time_embed.2", 4 * channels, 4 * channels);
  return [=, count = channels / 2](const at::Tensor& t) {
    const at::Tensor frequencies =
        at::exp(at::arange(count, t.options()) * -std::log(10'000.0) / count);
    const at::Tensor angles = at::outer(t, frequencies);
    const at::Tensor waves = at::cat({angles.cos(), angles.sin()}, 1);
    // Each residual block starts with the same SiLU, so it is taken once, here.
    return at::silu(second->forward(at::silu(first->forward(waves))));
  };
}

auto AddResidual(nn::Module& net, const std::string& name, std::int64_t in, std::int64_t out,
                 std::int64_t time_channels, double dropout) {
  const auto block = Add<nn::Module>(net, name);
  const auto in_norm = Add<GroupNorm>(*block, "in_layers.0", in, GroupNorm::Then::kSilu);
  const auto in_conv = AddConv(*block, "in_layers.2", in, out);
  const auto shift = Add<nn::LinearImpl>(*block, "emb_layers.1", time_channels, out);
  const auto out_norm = Add<GroupNorm>(*block, "out_layers.0", out, GroupNorm::Then::kSilu);
  const auto out_conv = Zeroed(AddConv(*block, "out_layers.3", out, out));
  const auto skip = in == out ? nullptr : AddConv(*block, "skip_connection", in, out, 1);
  return [=](const at::Tensor& x, const at::Tensor& time) {
    at::Tensor h = in_conv->forward(in_norm->Forward(x));
    h = at::dropout(out_norm->Forward(h, shift->forward(time)), dropout, block->is_training());
    return out_conv->forward(h).add_(skip ? skip->forward(x) : x);
  };
}

auto AddAttention(nn::Module& net, const std::string& name, std::int64_t channels) {
  const auto norm = Add<GroupNorm>(net, name + ".norm", channels, GroupNorm::Then::kNothing);
  const auto qkv = Add<nn::Conv1dImpl>(net, name + ".qkv", channels, 3 * channels, 1);
  const auto project = Zeroed(Add<nn::Conv1dImpl>(net, name + ".proj_out", channels, channels, 1));
  return [=](const at::Tensor& x, const at::Tensor& /*time*/) {
    const auto pointwise = [](const nn::Conv1dImpl& conv, const at::Tensor& features) {
      return at::conv2d(features, conv.weight.unsqueeze(3), conv.bias);
    };
    // Channels-last pixels are already a sequence of tokens, so these are all views.
    const std::vector<at::Tensor> parts =
        pointwise(*qkv, norm->Forward(x))
            .permute({0, 2, 3, 1})
            .reshape({x.size(0), -1, channels / kHeadChannels, 3, kHeadChannels})
            .transpose(1, 2)
            .unbind(3);
    const at::Tensor mixed = at::scaled_dot_product_attention(parts[0], parts[1], parts[2])
                                 .transpose(1, 2)
                                 .reshape({x.size(0), x.size(2), x.size(3), channels})
                                 .permute({0, 3, 1, 2});
    return x + pointwise(*project, mixed);
  };
}

auto AddPlainConv(nn::Module& net, const std::string& name, std::int64_t in, std::int64_t out,
                  std::int64_t stride) {
  return [conv = AddConv(net, name, in, out, 3, stride)](const at::Tensor& x,
                                                         const at::Tensor& /*time*/) {
    return conv->forward(x.to(conv->weight.scalar_type()));
  };
}

/// Doubling each pixel and then convolving 3x3 is a transposed 4x4 convolution of stride 2, whose
/// taps are sums of neighbouring taps. That takes 16 products for each input pixel, not 36.
auto AddUpsample(nn::Module& net, const std::string& name, std::int64_t channels) {
  return [conv = AddConv(net, name, channels, channels)](const at::Tensor& x,
                                                         const at::Tensor& /*time*/) {
    const at::Tensor padded = at::constant_pad_nd(conv->weight.flip({2, 3}), {1, 1, 1, 1});
    const at::Tensor rows = padded.narrow(2, 0, 4) + padded.narrow(2, 1, 4);
    const at::Tensor taps = rows.narrow(3, 0, 4) + rows.narrow(3, 1, 4);
    return at::conv_transpose2d(x, taps.transpose(0, 1).contiguous(at::MemoryFormat::ChannelsLast),
                                conv->bias, /*stride=*/2, /*padding=*/1);
  };
}

auto AddHead(nn::Module& net, std::int64_t channels) {
  const auto norm = Add<GroupNorm>(net, "out.0", channels, GroupNorm::Then::kSilu);
  const auto conv = Zeroed(AddConv(net, "out.2", channels, kColours));
  return [=](const at::Tensor& x, const at::Tensor& /*time*/) {
    return conv->forward(norm->Forward(x));
  };
}

}  // namespace

UNet::UNet(const UNetShape& shape, double dropout)
    : embed_time_(AddTimeEmbedding(*this, shape.channels)) {
  std::int64_t width = shape.channels;
  std::int64_t side = kImageSide;
  const auto residual = [&](const std::string& name, std::int64_t in) {
    return AddResidual(*this, name, in, width, 4 * shape.channels, dropout);
  };
  const auto block = [&](const std::string& name, std::int64_t in, std::size_t level) {
    width = shape.channels * kWidths.at(level);
    Stage stage{residual(name + ".0", in)};
    if (side == shape.attention_side) stage.emplace_back(AddAttention(*this, name + ".1", width));
    return stage;
  };

  std::vector<std::int64_t> skip_widths;
  const auto push = [&](Stage stage) {
    down_.push_back(std::move(stage));
    skip_widths.push_back(width);
  };
  const auto next_name = [&] { return fmt::format("input_blocks.{}", down_.size()); };
  push({AddPlainConv(*this, next_name() + ".0", kColours, width, 1)});
  for (std::size_t level = 0; level < kWidths.size(); ++level) {
    if (level > 0) {
      push({AddPlainConv(*this, next_name() + ".0.op", width, width, 2)});
      side /= 2;
    }
    for (std::int64_t i = 0; i < shape.blocks_per_level; ++i)
      push(block(next_name(), width, level));
  }

  middle_ = {residual("middle_block.0", width), AddAttention(*this, "middle_block.1", width),
             residual("middle_block.2", width)};

  for (std::size_t level = kWidths.size(); level-- > 0; side *= 2) {
    for (std::int64_t i = 0; i <= shape.blocks_per_level; ++i) {
      const std::string name = fmt::format("output_blocks.{}", up_.size());
      Stage& stage = up_.emplace_back(block(name, width + skip_widths.back(), level));
      skip_widths.pop_back();
      if (level > 0 && i == shape.blocks_per_level) {
        stage.emplace_back(
            AddUpsample(*this, fmt::format("{}.{}.conv", name, stage.size()), width));
      }
    }
  }
  head_ = AddHead(*this, width);
}

at::Tensor UNet::Forward(const at::Tensor& t, const at::Tensor& x) const {
  const at::Tensor time = embed_time_(t);
  const auto run = [&time](const Stage& stage, at::Tensor h) {
    for (const Layer& layer : stage) h = layer(h, time);
    return h;
  };

  at::Tensor h = x.contiguous(at::MemoryFormat::ChannelsLast);
  std::vector<at::Tensor> skips;
  for (const Stage& stage : down_) h = skips.emplace_back(run(stage, h));
  h = run(middle_, h);
  for (const Stage& stage : up_) {
    h = run(stage, at::cat({h, skips.back()}, 1));
    skips.pop_back();
  }
  return head_(h, time).to(x.scalar_type());
}

bool UNet::NeedsFp32(const std::string& name) {
  constexpr std::array<std::string_view, 4> kParts = {"emb", "layers.0.", ".norm.", "out.0."};
  return std::ranges::any_of(kParts,
                             [&](auto part) { return name.find(part) != std::string::npos; });
}

}  // namespace dslaunch::worker::ddp
