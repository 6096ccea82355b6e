#include "worker/data/image_set.h"

#include <utility>

namespace dslaunch::worker {

void ImageSet::Append(std::span<const std::uint8_t> records, std::shared_ptr<const void> owner) {
  for (std::size_t at = 0; at + kRecordSize <= records.size(); at += kRecordSize) {
    records_.push_back(&records[at]);
  }
  owners_.push_back(std::move(owner));
}

void ImageSet::CopyScaled(std::size_t image, std::span<float, kValues> values) const {
  // Without __restrict the bytes might overlap the floats, and the loop would not be vectorised.
  const std::uint8_t* __restrict bytes = records_[image] + 1;
  for (std::size_t i = 0; i < kValues; ++i) values[i] = (static_cast<float>(bytes[i]) / 127.5F) - 1;
}

}  // namespace dslaunch::worker
