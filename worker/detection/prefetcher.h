#pragma once

#include <ATen/Parallel.h>
#include <c10/core/thread_pool.h>

#include <cstddef>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <utility>

namespace dslaunch::worker::detection {

/// Makes the items `first` to `end` - 1 on other threads, a few ahead of their use.
template <class Item>
class Prefetcher {
 public:
  /// Several threads call `make` at once.
  Prefetcher(std::size_t first, std::size_t end, std::function<Item(std::size_t)> make)
      : next_(first), end_(end), make_(std::move(make)) {
    OrderMore();
  }

  /// The items in order. Throws what making this one threw.
  [[nodiscard]] Item Next() {
    std::future<Item> oldest = std::move(ordered_.front());
    ordered_.pop_front();
    OrderMore();
    return oldest.get();
  }

 private:
  static constexpr int kThreads = 2;
  static constexpr std::size_t kAhead = 4;

  void OrderMore() {
    for (; next_ < end_ && ordered_.size() < kAhead; ++next_) {
      const auto task =
          std::make_shared<std::packaged_task<Item()>>([this, i = next_] { return make_(i); });
      ordered_.push_back(task->get_future());
      threads_.run([task] { (*task)(); });
    }
  }

  std::size_t next_;
  std::size_t end_;
  std::function<Item(std::size_t)> make_;
  std::deque<std::future<Item>> ordered_;
  // Last, so that it is joined first. Left alone, each of its threads would start an OpenMP team.
  c10::ThreadPool threads_{kThreads, /*numa_node_id=*/-1, [] { at::set_num_threads(1); }};
};

}  // namespace dslaunch::worker::detection
