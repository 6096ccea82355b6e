target_compile_definitions(part_wire_streams PRIVATE DSLAUNCH_VERSION="${PROJECT_VERSION}")
if(DSLAUNCH_SANITIZERS STREQUAL thread)
  target_sources(part_wire_streams PRIVATE tsan_support.cc)
  target_link_libraries(part_wire_streams PUBLIC ${CMAKE_DL_LIBS})
  target_link_options(part_wire_streams INTERFACE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/tsan_exports.map)
endif()
