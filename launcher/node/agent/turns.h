#pragma once

#include <deque>
#include <functional>

namespace dslaunch {

/// Runs actions in the order in which their turns were taken, although some are known only later.
class Turns {
 public:
  using Action = std::function<void()>;

  /// The result must be given the turn's action, once, while this lives.
  [[nodiscard]] std::function<void(Action)> Take();

  /// At once, unless an earlier turn is still open.
  void Run(Action action);

 private:
  std::deque<Action> waiting_;  ///< An open turn is empty.
};

}  // namespace dslaunch
