#pragma once

#include <optional>
#include <string>

#include "launcher/coordinator/council/chamber.h"
#include "launcher/model/description/job_description.h"

namespace dslaunch {

/// This process as a councillor of a job, whether it leads or not.
class CouncilPlace {
 public:
  /// The first one's, for a job that begins now.
  [[nodiscard]] static v1::Appointment FirstAppointment(const JobDescription& job,
                                                        const std::string& job_id,
                                                        bool has_other_machines);

  struct Options {
    v1::Appointment appointment;
    Clock::time_point began_at = Clock::now();
    UniqueFd listener;  ///< From ListenAsCouncillor.
    Archive archive;
    bool is_founder = false;
  };

  /// Throws if it is new, and cannot listen.
  CouncilPlace(boost::asio::io_context& io, Options options);

  /// With this councillor's addresses.
  [[nodiscard]] const v1::Appointment& GetAppointment() const { return appointment_; }
  [[nodiscard]] bool HasOtherMachines() const { return !appointment_.credential().empty(); }
  [[nodiscard]] Clock::time_point BeganAt() const { return began_at_; }
  [[nodiscard]] int Listener() const { return listener_.Get(); }
  [[nodiscard]] Porter& GetPorter() { return porter_; }
  [[nodiscard]] Chamber& GetChamber() { return chamber_; }

 private:
  [[nodiscard]] Chamber::Options Listen();

  v1::Appointment appointment_;
  Clock::time_point began_at_;
  UniqueFd listener_;
  Porter porter_;
  Chamber::Options chamber_options_;
  Chamber chamber_;
};

}  // namespace dslaunch
