// Flow-matching image generation on CIFAR-10, after torchcfm's example:
//
//   dslaunch --num_gpus 2 worker_ddp --model otcfm --download
//   dslaunch --num_gpus 2 worker_ddp sample
//
// train.cc has the training loop.

#include <cstdlib>
#include <span>
#include <string>
#include <variant>

#include "worker/base/errors.h"
#include "worker/base/memory.h"
#include "worker/ddp/commands.h"
#include "worker/ddp/options.h"
#include "worker/distributed/job.h"

namespace dslaunch::worker::ddp {
namespace {

/// The ranks meet before the flags are checked, so that a mistake in them is reported once.
void OfferMasterFlags(std::span<const char* const> arguments) {
  Command command;
  try {
    command = ParseCommand(arguments);
  } catch (const Failure&) {
    return;
  }
  const auto* train = std::get_if<TrainOptions>(&command);
  if (train == nullptr) return;
  if (!train->master_addr.empty()) ::setenv("MASTER_ADDR", train->master_addr.c_str(), 0);
  if (train->master_port) ::setenv("MASTER_PORT", std::to_string(*train->master_port).c_str(), 0);
}

int Main(std::span<const char* const> arguments) {
  KeepFreedMemory();
  OfferMasterFlags(arguments);
  return Job::Run([arguments](Job& job) {
    Command command;
    job.Together([&] { command = ParseCommand(arguments); });
    std::visit([&job](const auto& options) { Run(job, options); }, command);
  });
}

}  // namespace
}  // namespace dslaunch::worker::ddp

int main(int argc, char** argv) { return dslaunch::worker::ddp::Main({argv + 1, argv + argc}); }
