#include "worker/engine/batch_sizes.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "worker/base/errors.h"

namespace dslaunch::worker {

BatchSizes BatchRule::Resolve(int ranks, std::int64_t fallback, std::string_view source) const {
  if (!total) {
    const std::int64_t passes = accumulation.value_or(1);
    return {micro ? *micro * passes * ranks : fallback, passes};
  }
  const std::int64_t passes =
      accumulation.value_or(micro ? std::max<std::int64_t>(1, *total / (*micro * ranks)) : 1);
  if (micro.value_or(*total / (passes * ranks)) * passes * ranks == *total) return {*total, passes};

  const auto show = [](const std::optional<std::int64_t>& value) {
    return value ? std::to_string(*value) : "a whole number";
  };
  throw UsageError(fmt::format(
      "{}: train_batch_size ({}) must be train_micro_batch_size_per_gpu ({}) x "
      "gradient_accumulation_steps ({}) x the number of ranks ({}). Change one, or leave "
      "train_batch_size out",
      source, *total, show(micro), show(micro ? accumulation : passes), ranks));
}

}  // namespace dslaunch::worker
