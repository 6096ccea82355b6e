#include "launcher/node/agent/turns.h"

#include <utility>

namespace dslaunch {

std::function<void(Turns::Action)> Turns::Take() {
  return [this, turn = &waiting_.emplace_back()](Action action) {
    *turn = std::move(action);
    while (!waiting_.empty() && waiting_.front()) {
      const Action next = std::move(waiting_.front());
      waiting_.pop_front();
      next();
    }
  };
}

void Turns::Run(Action action) { Take()(std::move(action)); }

}  // namespace dslaunch
