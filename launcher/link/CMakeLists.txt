dslaunch_library(link
  SOURCES greeting.cc link.cc transport.cc
  LINKS dslaunch_base dslaunch_coordinator_proto)
set_source_files_properties(greeting.cc PROPERTIES
  COMPILE_DEFINITIONS DSLAUNCH_VERSION="${PROJECT_VERSION}")
if(DSLAUNCH_SANITIZERS STREQUAL thread)
  target_sources(dslaunch_link PRIVATE tsan_support.cc)
  target_link_libraries(dslaunch_link PUBLIC ${CMAKE_DL_LIBS})
  target_link_options(dslaunch_link INTERFACE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/tsan_exports.map)
endif()
dslaunch_test(link SOURCES link_test.cc)
