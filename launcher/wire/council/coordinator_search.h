#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>

#include "launcher/wire/council/calls.h"

namespace dslaunch {

/// Calls all of a job's councillors, again and again, until one answers as its coordinator.
/// Destruction cuts the connections that it has made.
class CoordinatorSearch {
 public:
  struct Events {
    /// The search has stopped.
    std::function<void(UniqueFd, const v1::Councillor&)> on_found;
    /// None is known to be there, and at least half are known to be gone. The search goes on.
    std::function<void()> on_deserted;
  };

  /// Throws std::invalid_argument if the credential is damaged.
  CoordinatorSearch(boost::asio::io_context& io, Errand errand, v1::Succession succession,
                    Events events);

  void Update(const v1::Succession& succession);
  /// Does nothing while a search is under way.
  void Start();
  void Stop();

  [[nodiscard]] const v1::Succession& GetSuccession() const { return succession_; }
  [[nodiscard]] const SharedCredential& GetCredential() const { return credential_; }

 private:
  void CallAll(Duration pause);
  [[nodiscard]] Porter::Handler OnAnswerFrom(const v1::Councillor& councillor);
  [[nodiscard]] bool IsDeserted() const;

  boost::asio::io_context* io_;
  Errand errand_;
  v1::Succession succession_;
  SharedCredential credential_;
  Events events_;
  Caller here_;
  std::map<std::uint64_t, Caller> callers_;
  /// How the latest call to each has gone that got anywhere.
  std::map<std::uint64_t, Caller::State> outcomes_;
  Timer next_round_;
};

}  // namespace dslaunch
