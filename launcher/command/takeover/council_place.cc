#include "launcher/command/takeover/council_place.h"

#include <fcntl.h>

#include <utility>

#include "launcher/base/system.h"
#include "launcher/node/agent/probes.h"
#include "launcher/wire/streams/greeting.h"

namespace dslaunch {
namespace {

Archive Founded(Archive archive, const v1::Councillor& founder) {
  archive.Add(Council::Found(founder).state, {}, true);
  return archive;
}

}  // namespace

v1::Appointment CouncilPlace::FirstAppointment(const JobDescription& job, const std::string& job_id,
                                               bool has_other_machines) {
  v1::Appointment appointment;
  appointment.set_job_id(job_id);
  if (has_other_machines) appointment.set_credential(Credential::Generate()->Serialize());
  appointment.mutable_councillor()->set_id(1);
  appointment.mutable_councillor()->set_host(HostName());
  appointment.mutable_councillor()->set_network_id(NetworkId());
  appointment.set_heartbeat_timeout_ms(job.timeouts.heartbeat.count());
  appointment.set_version(MakeGreeting().version());
  return appointment;
}

CouncilPlace::CouncilPlace(boost::asio::io_context& io, Options options)
    : appointment_(std::move(options.appointment)),
      began_at_(options.began_at),
      listener_(std::move(options.listener)),
      porter_(io, UniqueFd(::fcntl(listener_.Get(), F_DUPFD_CLOEXEC, 0))),
      chamber_options_(Listen()),
      chamber_(io, porter_, chamber_options_,
               options.is_founder ? Founded(std::move(options.archive), chamber_options_.self)
                                  : std::move(options.archive)) {}

Chamber::Options CouncilPlace::Listen() {
  v1::Councillor& self = *appointment_.mutable_councillor();
  const SharedCredential credential =
      HasOtherMachines() ? Credential::Parse(appointment_.credential()) : nullptr;
  if (credential && self.port() == 0) {
    self.set_port(porter_.ListenOnNetwork(credential, 0));
    for (const v1::Address& address : ListOwnAddresses(false)) self.add_addresses(address.ip());
  } else if (credential) {
    try {
      porter_.ListenOnNetwork(credential, static_cast<std::uint16_t>(self.port()));
    } catch (const ListenError&) {  // NOLINT(bugprone-empty-catch): it can still make calls.
    }
  }
  return {.self = self,
          .timeout = Duration(appointment_.heartbeat_timeout_ms()),
          .credential = credential};
}

}  // namespace dslaunch
