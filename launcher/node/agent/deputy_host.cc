#include "launcher/node/agent/deputy_host.h"

#include <system_error>
#include <utility>
#include <vector>

namespace dslaunch {

pid_t DeputyHost::Appoint(const v1::Appointment& appointment,
                          std::function<void(v1::Councillor)> answer) {
  answer_ = std::move(answer);
  if (process_ && process_->Pid() != 0) {
    Answer({});
    return 0;
  }
  internal::DeputyOrders orders;
  *orders.mutable_appointment() = appointment;
  const auto on_answer = [this](std::string_view body) {
    v1::Councillor councillor;
    if (councillor.ParseFromString(body)) Answer(std::move(councillor));
  };
  try {
    return process_
        .emplace(*io_, orders, std::vector<int>(),
                 DeputyProcess::Events{.on_answer = on_answer, .on_exit = [this] { Answer({}); }})
        .Pid();
  } catch (const std::system_error&) {
    Answer({});
    return 0;
  }
}

void DeputyHost::Answer(v1::Councillor councillor) {
  if (answer_) std::exchange(answer_, nullptr)(std::move(councillor));
}

}  // namespace dslaunch
