add_library(dslaunch_client SHARED
  connection.cc dslaunch.cc stack_handler.cc ../wire/frames/rank_frame.cc)
add_library(dslaunch::client ALIAS dslaunch_client)
set_target_properties(dslaunch_client PROPERTIES OUTPUT_NAME dslaunch SOVERSION 1)
target_include_directories(dslaunch_client
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(dslaunch_client PRIVATE Threads::Threads)
# It is loaded into users' processes, so it exports only the C API and brings its own C++ runtime,
# which cannot then clash with theirs. A sanitizer's runtime would have to be theirs too.
target_compile_options(dslaunch_client PRIVATE -fno-sanitize=all)
target_link_options(dslaunch_client PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  -static-libstdc++ -static-libgcc -fno-sanitize=all)
