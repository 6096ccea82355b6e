#pragma once

#include <stdexcept>
#include <string>

namespace dslaunch::worker {

/// Ends the worker with this exit status. The text says where, what was seen and what to do.
class Failure : public std::runtime_error {
 public:
  explicit Failure(const std::string& text, int exit_status = 1)
      : std::runtime_error(text), exit_status_(exit_status) {}

  [[nodiscard]] int ExitStatus() const { return exit_status_; }

 private:
  int exit_status_;
};

/// A mistake in the worker's flags.
class UsageError : public Failure {
 public:
  explicit UsageError(const std::string& text) : Failure(text, 2) {}
};

/// Ends the worker successfully, with the text on stdout.
class HelpRequest : public Failure {
 public:
  explicit HelpRequest(const std::string& text) : Failure(text, 0) {}
};

/// This rank cannot go on because of another, which is the one that the user should hear from.
class PeerFailure : public Failure {
 public:
  using Failure::Failure;
};

}  // namespace dslaunch::worker
