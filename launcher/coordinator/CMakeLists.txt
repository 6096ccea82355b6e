dslaunch_library(coordinator
  SOURCES coordinator.cc fleet.cc rendezvous.cc stdin_reader.cc store.cc
  LINKS dslaunch_cli dslaunch_job dslaunch_link dslaunch_net dslaunch_output)
target_include_directories(dslaunch_coordinator PUBLIC ../client/include)
