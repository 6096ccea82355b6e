#include "launcher/model/description/job_description.h"

#include "launcher/base/redaction.h"

namespace dslaunch {

v1::RankRequest JobDescription::RanksFor(NodeId node) const {
  const Host& host = hosts.at(node);
  v1::RankRequest request = setup.ranks();
  if (request.rule() == v1::RankRequest::SLOTS && host.slots) request.set_count(*host.slots);
  request.mutable_included_slots()->Add(host.included_slots.begin(), host.included_slots.end());
  request.mutable_excluded_slots()->Add(host.excluded_slots.begin(), host.excluded_slots.end());
  return request;
}

v1::NodeSetup JobDescription::SetupFor(NodeId node, bool inherits_environment) const {
  v1::NodeSetup own = setup;
  *own.mutable_ranks() = RanksFor(node);
  if (!inherits_environment) {
    own.set_working_directory(working_directory.native());
    own.set_launcher_folder(launcher_folder.native());
    own.mutable_variables()->Assign(forwarded_variables.begin(), forwarded_variables.end());
    own.mutable_variables()->MergeFrom(setup.variables());
  }
  return own;
}

std::vector<std::string> JobDescription::PrintableCommand() const {
  const v1::Program& program = setup.program();
  if (program.name().empty()) return {};
  std::vector<std::string> words = {program.name()};
  words.insert(words.end(), program.arguments().begin(), program.arguments().end());
  return RedactCommand(words);
}

}  // namespace dslaunch
