add_executable(dslaunch main.cc)
target_link_libraries(dslaunch PRIVATE part_command)
add_dependencies(dslaunch dslaunch_grpc)
target_compile_definitions(part_command_flags PRIVATE DSLAUNCH_VERSION="${PROJECT_VERSION}")
# The build id is how a launcher recognises itself on a node.
target_link_options(part_wire_tunnel INTERFACE LINKER:--build-id)
# Loading is a third of a small job's time. The loader looks for each symbol in some 60 libraries in
# turn, so those that have most lead. Protobuf's archive leaves its shared library unneeded.
if(NOT DSLAUNCH_SANITIZERS AND DSLAUNCH_PREFIX)
  cmake_path(REPLACE_FILENAME DSLAUNCH_PREFIX static-protobuf/lib OUTPUT_VARIABLE archives)
  target_link_options(dslaunch PRIVATE LINKER:-lstdc++,-lpthread,-lc,--gc-sections
    ${archives}/libprotobuf-lite.a ${archives}/libutf8_validity.a)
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

# The page of `dslaunch report --html` is part of the program.
foreach(kind html css js)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/pictures/page.${kind})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} text)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/page_${kind}.inc
    CONTENT "R\"page(@text@)page\"" @ONLY)
endforeach()
