dslaunch_library(job
  SOURCES attempt_state.cc failure.cc job.cc
  LINKS dslaunch_base dslaunch_messages_proto)
