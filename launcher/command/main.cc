#include <cstdlib>

#include "launcher/command/dispatch.h"
#include "launcher/command/own_arguments.h"

// gRPC's threads may still be running, so static destructors must not.
int main(int argc, char** argv) {
  std::_Exit(dslaunch::RunCommandLine(dslaunch::TakeArguments({argv, argv + argc})));
}
