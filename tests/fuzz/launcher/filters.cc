// The input is the value of --include or --exclude.

#include "launcher/model/placement/filters.h"

#include <functional>

#include "launcher/model/placement/hostfile.h"
#include "tests/fuzz/launcher/checks.h"

namespace dslaunch::fuzz {
namespace {

// Each has a port of its own, by which it is recognised. One is named like a user.
constexpr std::string_view kFilteredHosts = R"(
    a slots=4 port=1
    B slots=1 port=2
    c port=3
    me@d slots=2 port=4
    you@d slots=3 port=5
    me slots=2 port=6
    ::1 slots=2 port=7
    fe80::1%eth0 port=8
    10.0.0.1 slots=8 port=9)";

const Host* FindAgain(const std::vector<Host>& hosts, const Host& host) {
  const auto found = std::ranges::find(hosts, host.port, &Host::port);
  return found == hosts.end() ? nullptr : &*found;
}

void CheckFiltered(const std::vector<Host>& hosts) {
  Require(!hosts.empty() && std::ranges::is_sorted(hosts, {}, &Host::port),
          "a filter leaves some hosts, in their order");
  for (const Host& host : hosts) {
    for (const auto* slots : {&host.included_slots, &host.excluded_slots}) {
      Require(std::ranges::adjacent_find(*slots, std::greater_equal()) == slots->end() &&
                  (slots->empty() || slots->back() < kMaxRanks),
              "slots ascend, and are within their limit");
    }
  }
}

void FuzzFilters(std::string_view input) {
  static const std::vector<Host> hosts = ParseHostfile(kFilteredHosts, "hosts");
  const auto included = UnlessRefused([&] { return IncludeHosts(hosts, input); });
  const auto left = UnlessRefused([&] { return ExcludeHosts(hosts, input); });
  if (included) CheckFiltered(*included);
  if (!left) return;
  CheckFiltered(*left);
  Require(included.has_value(), "what can be excluded can be included");

  for (const Host& host : hosts) {
    const Host* named = FindAgain(*included, host);
    const Host* rest = FindAgain(*left, host);
    if (named == nullptr) {
      Require(rest != nullptr && *rest == host, "a host that is not named is not touched");
    } else if (named->included_slots.empty() || named->included_slots.size() == host.slots) {
      Require(rest == nullptr, "a host that is named whole is dropped");
    } else {
      Require(rest != nullptr && rest->excluded_slots == named->included_slots,
              "both flags name the same slots");
    }
  }
}

const bool kFilters = Register("filters", FuzzFilters);

}  // namespace
}  // namespace dslaunch::fuzz
