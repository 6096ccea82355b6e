dslaunch_library(link
  SOURCES greeting.cc link.cc transport.cc
  LINKS dslaunch_base dslaunch_coordinator_proto)
set_source_files_properties(greeting.cc PROPERTIES
  COMPILE_DEFINITIONS DSLAUNCH_VERSION="${PROJECT_VERSION}")
dslaunch_test(link SOURCES link_test.cc)
