// What libFuzzer calls, in a program that has one target. Its limits are in CPU time, so that a
// busy machine neither shortens a run nor makes an input look slow.

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <ctime>

#include "tests/fuzz/target.h"

// NOLINTBEGIN(readability-identifier-naming)

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  // At `ulimit -St`, libFuzzer is asked to stop and print its figures.
  std::signal(SIGXCPU, [](int /*signal*/) { std::raise(SIGUSR1); });
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::clock_t start = std::clock();
  dslaunch::fuzz::Targets().begin()->second({reinterpret_cast<const char*>(data), size});
  const std::clock_t spent = std::clock() - start;
  // The largest sets that the limits allow take several seconds under the sanitizers.
  dslaunch::fuzz::Require(spent < 20 * CLOCKS_PER_SEC, "an input takes less than 20 s");
  // Mutations of a slow input would take up the whole run, so it is not kept.
  return spent > CLOCKS_PER_SEC / 50 ? -1 : 0;
}

// NOLINTEND(readability-identifier-naming)
