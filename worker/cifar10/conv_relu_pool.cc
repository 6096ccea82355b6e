#include "worker/cifar10/conv_relu_pool.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include "worker/cifar10/conv_relu_pool_kernel.h"

namespace dslaunch::worker::cifar10 {
namespace {

kernel::Shape ShapeOf(const at::Tensor& images, const at::Tensor& weight) {
  return {.inputs = images.size(1),
          .outputs = weight.size(0),
          .height = images.size(2),
          .width = images.size(3)};
}

struct FusedConvReluPool : torch::autograd::Function<FusedConvReluPool> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& weight, const at::Tensor& bias) {
    const at::Tensor images = input.contiguous();
    // Through an operator, as under ZeRO stage 3 a parameter has its values only inside one.
    const at::Tensor filters = weight.clone(at::MemoryFormat::Contiguous);
    const kernel::Shape shape = ShapeOf(images, filters);
    const kernel::Forward pass(shape, filters.const_data_ptr<float>(),
                               bias.clone().const_data_ptr<float>());

    const at::Tensor output =
        at::empty({images.size(0), shape.outputs, shape.PooledHeight(), shape.PooledWidth()});
    const at::Tensor winners = at::empty_like(output, at::kInt);
    for (std::int64_t i = 0; i < images.size(0); ++i) {
      pass.Run(images.const_data_ptr<float>() + (i * shape.InputSize()),
               output.data_ptr<float>() + (i * shape.OutputSize()),
               winners.data_ptr<std::int32_t>() + (i * shape.OutputSize()));
    }
    context->save_for_backward({images, filters, winners});
    return output;
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const auto saved = context->get_saved_variables();
    const at::Tensor& images = saved[0];
    const at::Tensor& filters = saved[1];
    const at::Tensor& winners = saved[2];
    const at::Tensor gradient = gradients[0].contiguous();
    const kernel::Shape shape = ShapeOf(images, filters);
    const at::Tensor to_images =
        context->needs_input_grad(0) ? at::empty_like(images) : at::Tensor();

    kernel::Backward pass(shape, filters.const_data_ptr<float>());
    for (std::int64_t i = 0; i < images.size(0); ++i) {
      pass.Add(
          images.const_data_ptr<float>() + (i * shape.InputSize()),
          gradient.const_data_ptr<float>() + (i * shape.OutputSize()),
          winners.const_data_ptr<std::int32_t>() + (i * shape.OutputSize()),
          to_images.defined() ? to_images.data_ptr<float>() + (i * shape.InputSize()) : nullptr);
    }
    const at::Tensor to_filters = at::empty_like(filters);
    const at::Tensor to_bias = at::empty({shape.outputs});
    pass.Finish(to_filters.data_ptr<float>(), to_bias.data_ptr<float>());
    return {to_images, to_filters, to_bias};
  }
};

}  // namespace

at::Tensor ConvReluPool(const at::Tensor& images, const at::Tensor& weight,
                        const at::Tensor& bias) {
  const bool fits = images.is_cpu() && images.scalar_type() == at::kFloat && images.dim() == 4 &&
                    weight.sizes() == at::IntArrayRef{bias.numel(), images.size(1), kernel::kSide,
                                                      kernel::kSide} &&
                    ShapeOf(images, weight).IsSupported();
  if (fits) return FusedConvReluPool::apply(images, weight, bias);
  return at::max_pool2d(at::conv2d(images, weight, bias), 2).relu();
}

}  // namespace dslaunch::worker::cifar10
