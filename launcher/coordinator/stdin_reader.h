#pragma once

#include <functional>
#include <memory>
#include <string>

namespace boost::asio {
class io_context;
}

namespace dslaunch {

/// Reads our stdin on a thread of its own, since others share it and it must stay blocking. A
/// terminal is read only while we are in its foreground.
class StdinReader {
 public:
  /// `on_input` gets each block, on the io_context's thread, and an empty one at the end.
  StdinReader(boost::asio::io_context& io, std::function<void(std::string)> on_input);
  StdinReader(const StdinReader&) = delete;
  StdinReader& operator=(const StdinReader&) = delete;
  ~StdinReader();

  /// Asks for one more block.
  void Request();

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace dslaunch
