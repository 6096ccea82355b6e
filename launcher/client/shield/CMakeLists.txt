add_library(dslaunch_sigterm_filter MODULE sigterm_filter.cc)
set_target_properties(dslaunch_sigterm_filter PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/dslaunch BUILD_WITH_INSTALL_RPATH ON)
target_link_libraries(dslaunch_sigterm_filter PRIVATE ${CMAKE_DL_LIBS})
# It is loaded into users' processes, so it needs nothing but libc.
target_compile_options(dslaunch_sigterm_filter PRIVATE -fno-sanitize=all -fno-exceptions)
target_link_options(dslaunch_sigterm_filter PRIVATE -fno-sanitize=all)
add_dependencies(part_client_shield dslaunch_sigterm_filter)
