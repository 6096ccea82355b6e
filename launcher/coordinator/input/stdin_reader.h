#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

namespace boost::asio {
class io_context;
}

namespace dslaunch {

/// Reads our stdin on a thread of its own, since others share it and it must stay blocking. A file,
/// pipe or socket is only looked at, and keeps its bytes until they are consumed. A terminal is
/// read only while we are in its foreground.
class StdinReader {
 public:
  /// `on_input` gets each block, on the io_context's thread, and an empty one for an end of input.
  StdinReader(boost::asio::io_context& io, std::function<void(std::string)> on_input);
  StdinReader(const StdinReader&) = delete;
  StdinReader& operator=(const StdinReader&) = delete;
  ~StdinReader();

  /// Asks for one block, once all of the last has been consumed.
  void Request();

  /// Leaves a terminal alone after all. A block may be on its way already.
  void Withdraw();

  /// Removes the start of the last block from stdin.
  void Consume(std::size_t bytes);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

/// Whether stdin is a terminal on which some other job is in the foreground.
[[nodiscard]] bool IsInBackground();

}  // namespace dslaunch
