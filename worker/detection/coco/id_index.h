#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "worker/detection/coco/dataset.h"

namespace dslaunch::worker::coco {

/// Finds images or categories by their ids.
class IdIndex {
 public:
  template <typename Item>
  explicit IdIndex(const std::vector<Item>& items) {
    entries_.reserve(items.size());
    for (const Item& item : items) entries_.emplace_back(item.id, entries_.size());
    std::ranges::sort(entries_);
  }

  /// The place of the first item that has this id.
  [[nodiscard]] std::optional<std::size_t> Find(ImageId id) const {
    const auto found = std::ranges::lower_bound(entries_, id, {}, &Entry::first);
    if (found == entries_.end() || found->first != id) return std::nullopt;
    return found->second;
  }

 private:
  using Entry = std::pair<ImageId, std::size_t>;
  std::vector<Entry> entries_;
};

}  // namespace dslaunch::worker::coco
