#include "launcher/command/records/report_redaction.h"

#include "launcher/base/redaction.h"

namespace dslaunch {
namespace {

void RedactCause(v1::Cause& cause) {
  cause.set_message(Redact(cause.message()));
  cause.set_traceback(Redact(cause.traceback()));
  cause.set_exception(Redact(cause.exception()));
  for (std::string& line : *cause.mutable_last_lines()) line = Redact(line);
}

}  // namespace

v1::Report Redacted(v1::Report report) {
  if (report.has_cause()) RedactCause(*report.mutable_cause());
  for (v1::AttemptReport& attempt : *report.mutable_history()) {
    if (attempt.has_cause()) RedactCause(*attempt.mutable_cause());
  }
  for (v1::AbsentNode& node : *report.mutable_absent_nodes()) {
    node.set_reason(Redact(node.reason()));
  }
  return report;
}

}  // namespace dslaunch
