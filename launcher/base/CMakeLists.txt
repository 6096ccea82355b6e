dslaunch_library(base
  SOURCES errors.cc event_loop.cc fd.cc signal_watcher.cc spawn.cc system.cc text.cc timer.cc watched_fd.cc
  LINKS Boost::process spdlog::spdlog fmt::fmt Threads::Threads)
set_source_files_properties(spawn.cc PROPERTIES
  COMPILE_DEFINITIONS BOOST_PROCESS_V2_DISABLE_NOTIFY_FORK)
dslaunch_test(base SOURCES text_test.cc)
