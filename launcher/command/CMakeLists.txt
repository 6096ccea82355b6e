add_executable(dslaunch main.cc)
target_link_libraries(dslaunch PRIVATE part_command)
target_compile_definitions(part_command_flags PRIVATE DSLAUNCH_VERSION="${PROJECT_VERSION}")
# The build id is how a launcher recognises itself on a node.
target_link_options(part_wire_tunnel INTERFACE LINKER:--build-id)
# The loader looks for each symbol in some 90 libraries in turn, so these, which have most, lead.
if(NOT DSLAUNCH_SANITIZERS AND DSLAUNCH_PREFIX)
  target_link_options(dslaunch PRIVATE
    $<TARGET_FILE:gRPC::grpc> -lstdc++ $<TARGET_FILE:protobuf::libprotobuf>)
endif()

# The name that dslaunch is run under selects a dialect. Users opt in by putting this on PATH.
set(share ${PROJECT_BINARY_DIR}/share)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/compat ${share}/dslaunch/compat)
foreach(name deepspeed ds torchrun)
  file(CREATE_LINK ../bin/dslaunch ${PROJECT_BINARY_DIR}/compat/${name} SYMBOLIC)
  file(CREATE_LINK ../../../bin/dslaunch ${share}/dslaunch/compat/${name} SYMBOLIC)
endforeach()

if(NOT DSLAUNCH_SANITIZERS)
  add_subdirectory(reference)
endif()
