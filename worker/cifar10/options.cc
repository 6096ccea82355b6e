#include "worker/cifar10/options.h"

#include <fmt/format.h>

#include <algorithm>

namespace dslaunch::worker::cifar10 {

Options ParseOptions(std::span<const char* const> arguments) {
  Options options;
  Flags flags("worker_cifar10",
              "Trains a small convolutional network on CIFAR-10, data-parallel over the ranks of "
              "its job. With no --data and nothing downloaded, it trains on a generated demo set.",
              options);
  options.source.AddTo(flags);
  flags.AddCount("-e,--epochs", 1, options.epochs, "Passes over the data (default: 30; demo: 3)");
  flags.AddCount("--batch-size", 1, options.batch_size,
                 "Images in a step, over all ranks together (default: 16)");
  flags.AddCount("--max-steps", 0, options.max_steps, "Stop training after this many steps");
  flags.AddCount("--log-interval", 1, options.log_interval,
                 "Steps between loss lines (default: 2000; demo: 100)");
  flags.Parse(arguments);
  options.source.Validate(options.data);
  return options;
}

Plan::Plan(const Options& options, const DataSet& data)
    : seed(options.seed),
      batch_size(static_cast<std::size_t>(options.batch_size.value_or(16))),
      steps_per_epoch(static_cast<std::int64_t>((data.train.Size() + batch_size - 1) / batch_size)),
      steps(steps_per_epoch * options.epochs.value_or(data.is_demo ? 3 : 30)),
      // A large batch makes a short epoch, which should still get its line.
      log_interval(options.log_interval.value_or(
          std::min<std::int64_t>(data.is_demo ? 100 : 2000, steps_per_epoch))) {
  steps = std::min(steps, options.max_steps.value_or(steps));
}

std::int64_t Plan::Epochs() const { return (steps + steps_per_epoch - 1) / steps_per_epoch; }

std::string Plan::Describe() const {
  return fmt::format("{} steps of {} images, seed {}", steps, batch_size, seed);
}

}  // namespace dslaunch::worker::cifar10
