#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "launcher/base/event_loop.h"
#include "launcher/base/timer.h"
#include "launcher/coordinator/output/write_queue.h"

namespace dslaunch {

/// Tells when all that some queues have been given is written. A reader or disk that stalls is
/// waited for only once, and for a limited time: it must not hold up the end of an attempt.
class WriteBarrier {
 public:
  struct Options {
    Duration patience{};
    bool syncs = false;  ///< Written means on the disk, as the machine itself may be lost.
  };

  /// `queues` must outlive it.
  WriteBarrier(boost::asio::io_context& io, const std::vector<WriteQueue*>& queues, Options options)
      : queues_(&queues), options_(options), mailbox_(io), timer_(io) {}

  /// Calls back in order, perhaps at once. Unless it is urgent, a sync waits for company.
  void Await(bool is_urgent, std::function<void()> done);

 private:
  void Schedule();
  void Begin();
  void OnReached();
  void GiveUp();

  const std::vector<WriteQueue*>* queues_;
  Options options_;
  Mailbox mailbox_;
  Timer timer_;
  std::vector<std::function<void()>> under_way_;
  std::vector<std::function<void()>> next_;
  std::size_t unreached_ = 0;
  bool is_next_urgent_ = false;
  bool is_stalled_ = false;
};

}  // namespace dslaunch
