#include "worker/ddp/generation.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "worker/base/errors.h"
#include "worker/data/image_set.h"
#include "worker/ddp/solvers.h"
#include "worker/ddp/stream.h"

namespace dslaunch::worker::ddp {
namespace {

at::Tensor StartingNoise(std::uint32_t seed, std::int64_t begin, std::int64_t end) {
  at::Tensor noise =
      at::empty({end - begin, ImageSet::kChannels, ImageSet::kSide, ImageSet::kSide});
  for (std::int64_t i = begin; i < end; ++i) {
    noise[i - begin].normal_(
        0, 1, at::make_generator<at::CPUGeneratorImpl>(SeedFor(Draws::kSamples, seed, i)));
  }
  return noise;
}

at::Tensor Solve(const Field& field, const at::Tensor& noise, const Generation& generation) {
  if (noise.size(0) == 0) return noise;
  at::Tensor images = generation.euler_steps ? SolveEuler(field, noise, *generation.euler_steps)
                                             : SolveDopri5(field, noise, generation.tolerance);
  if (!images.isfinite().all().item<bool>()) {
    throw Failure("the model's images are not finite: its training may have diverged");
  }
  return images;
}

}  // namespace

Generation Generation::From(const SampleOptions& options, c10::Device device) {
  Generation generation{.seed = options.seed,
                        .count = *options.count,
                        .batch_size = options.batch_size.value_or(InferenceBatch(device)),
                        .tolerance = options.tolerance.value_or(1e-5)};
  if (options.method == "euler") generation.euler_steps = options.euler_steps.value_or(100);
  return generation;
}

std::string Generation::Describe() const {
  return fmt::format("{} images, {} at a time, by {}, seed {}", count, batch_size,
                     euler_steps ? fmt::format("{} Euler steps", *euler_steps)
                                 : fmt::format("dopri5 with tolerance {}", tolerance),
                     seed);
}

std::int64_t InferenceBatch(c10::Device device) { return device.is_cpu() ? 32 : 1024; }

double Generate(const UNet& net, const Generation& generation, Job& job, Group& group,
                const std::function<void(const at::Tensor& pixels)>& take) {
  const at::NoGradGuard no_grad;
  std::int64_t evaluations = 0;
  const Field field = [&](const at::Tensor& t, const at::Tensor& x) {
    evaluations += x.size(0);
    // A solver may take minutes over a batch, and must not pass for hung.
    job.ReportProgress(generation.step, {{"evaluations", static_cast<double>(evaluations)}});
    return net.Forward(t, x);
  };
  for (std::int64_t done = 0; done < generation.count;) {
    const std::int64_t round =
        std::min(generation.count - done, generation.batch_size * group.Size());
    const auto start_of = [&](int rank) { return done + (round * rank / group.Size()); };
    at::Tensor pixels;
    job.Together([&] {
      const at::Tensor noise =
          StartingNoise(generation.seed, start_of(group.Rank()), start_of(group.Rank() + 1));
      pixels = ToPixels(Solve(field, noise.to(group.Device()), generation));
    });
    take(pixels);
    done += round;
  }
  const at::Tensor total = at::full({1}, evaluations, at::device(group.Device()).dtype(at::kLong));
  group.Sum(total);
  return total.item<double>() / static_cast<double>(generation.count);
}

at::Tensor ToPixels(const at::Tensor& images) {
  return ((images * 127.5) + 128).clamp(0, 255).to(at::kByte).contiguous();
}

Picture ToPicture(const at::Tensor& pixels) {
  const at::Tensor rows = pixels.permute({1, 2, 0}).contiguous();
  const auto* bytes = rows.const_data_ptr<std::uint8_t>();
  return {.width = static_cast<int>(rows.size(1)),
          .height = static_cast<int>(rows.size(0)),
          .rgb = {bytes, bytes + rows.numel()}};
}

Picture ToGrid(const at::Tensor& pixels) {
  constexpr std::int64_t kGap = 2;
  constexpr std::int64_t kSide = ImageSet::kSide;
  const auto offset = [](std::int64_t cells) { return kGap + (cells * (kSide + kGap)); };
  const std::int64_t count = pixels.size(0);
  const auto columns = static_cast<std::int64_t>(std::ceil(std::sqrt(count)));
  const std::int64_t rows = (count + columns - 1) / columns;
  const at::Tensor grid = at::zeros({pixels.size(1), offset(rows), offset(columns)}, at::kByte);
  for (std::int64_t i = 0; i < count; ++i) {
    grid.narrow(1, offset(i / columns), kSide).narrow(2, offset(i % columns), kSide) = pixels[i];
  }
  return ToPicture(grid);
}

}  // namespace dslaunch::worker::ddp
