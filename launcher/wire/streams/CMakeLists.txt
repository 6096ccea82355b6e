# All that uses gRPC, which is loaded only by jobs that need it: see grpc_module.h.
add_library(dslaunch_grpc MODULE grpc_module.cc)
set_target_properties(dslaunch_grpc PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/dslaunch)
# These two are linked as bare files, or they would bring Protobuf and the messages with them.
target_link_libraries(dslaunch_grpc PRIVATE $<COMPILE_ONLY:dslaunch_coordinator_proto>
  $<TARGET_FILE:dslaunch_coordinator_proto> $<TARGET_FILE:gRPC::grpc++>
  gRPC::grpc Boost::headers spdlog::spdlog)
add_dependencies(dslaunch_grpc dslaunch_coordinator_proto)
target_include_directories(dslaunch_coordinator_proto PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(dslaunch_coordinator_proto
  PUBLIC "SHELL:-include launcher/wire/streams/grpc_packet_traits.h")
# Two commits of one version may differ in what the program and the module share.
file(GLOB shared_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/proto/dslaunch/v1/*.proto grpc_*.h
  packet_*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shared_sources})
set(layout "")
foreach(source IN LISTS shared_sources)
  file(SHA256 ${source} digest)
  string(SHA256 layout "${layout}${digest}")
endforeach()
string(SUBSTRING ${layout} 0 12 layout)
foreach(target IN ITEMS part_wire_streams dslaunch_grpc)
  target_compile_definitions(${target} PRIVATE DSLAUNCH_VERSION="${PROJECT_VERSION}"
    DSLAUNCH_LAYOUT="${layout}")
endforeach()

set(imports ${CMAKE_CURRENT_SOURCE_DIR}/grpc_module_imports.list)
# Only DT_RPATH serves a dlopen that a sanitizer makes for the program.
target_link_options(part_wire_streams INTERFACE
  LINKER:--dynamic-list=${imports} LINKER:--disable-new-dtags,-rpath,$ORIGIN/../lib/dslaunch)
set_property(TARGET part_wire_streams PROPERTY INTERFACE_LINK_DEPENDS ${imports})

if(DSLAUNCH_SANITIZERS STREQUAL thread)
  target_sources(dslaunch_grpc PRIVATE tsan_support.cc)
  target_link_libraries(dslaunch_grpc PRIVATE ${CMAKE_DL_LIBS})
  set(exports LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/tsan_exports.map)
  target_link_options(dslaunch_grpc PRIVATE ${exports})
  target_link_options(part_wire_streams INTERFACE ${exports})
endif()
