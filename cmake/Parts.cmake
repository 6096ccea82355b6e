# The launcher's parts. Each is a folder and a target, and may include only the parts that it uses.

# A part may use those of its own layer and of lower ones. Layers of one height stay apart.
set(height_of_command 5)
set(height_of_coordinator 4)
set(height_of_node 4)
set(height_of_client 3)
set(height_of_wire 2)
set(height_of_model 1)
set(height_of_base 0)

# Holds the list of parts, which the checks read once it is whole.
add_library(parts INTERFACE)

function(dslaunch_check_direction part used)
  string(REGEX MATCH "^[a-z]+" from ${part})
  string(REGEX MATCH "^[a-z]+" to ${used})
  if(NOT from STREQUAL to AND NOT height_of_${from} GREATER height_of_${to})
    message(FATAL_ERROR "launcher/${part} may not use launcher/${used}: ${to} is not below ${from}")
  endif()
endfunction()

# dslaunch_part(FOLDER [USES PART...] [LINKS LIBRARY...] [EXCEPT FILE...] [OWN_RULES])
#
# Makes the library part_FOLDER of all sources under FOLDER that no earlier part has taken, and
# FOLDER_test of those named *_test.cc, with _ for / in both names. EXCEPT leaves files to other
# rules. OWN_RULES leaves them all, so that other parts get only the headers.
function(dslaunch_part part)
  cmake_parse_arguments(PARSE_ARGV 1 arg "OWN_RULES" "" "USES;LINKS;EXCEPT")
  string(REPLACE / _ name ${part})
  set(target part_${name})

  get_target_property(earlier_parts parts DSLAUNCH_PARTS)
  set_property(TARGET parts APPEND PROPERTY DSLAUNCH_PARTS ${part})
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
    ${part}/*.cc ${part}/*.h)
  foreach(earlier IN LISTS earlier_parts)
    list(FILTER files EXCLUDE REGEX "^${earlier}/")
  endforeach()

  set(visible ${part})
  foreach(used IN LISTS arg_USES)
    dslaunch_check_direction(${part} ${used})
    string(REPLACE / _ used_name ${used})
    get_target_property(also_visible part_${used_name} DSLAUNCH_VISIBLE_PARTS)
    list(APPEND visible ${also_visible})
    list(APPEND arg_LINKS part_${used_name})
  endforeach()
  list(REMOVE_DUPLICATES visible)

  set(checked ${CMAKE_CURRENT_BINARY_DIR}/${name}.checked)
  add_custom_command(OUTPUT ${checked}
    COMMAND ${CMAKE_COMMAND} "-DPART=${part}" "-DFILES=${files}" "-DVISIBLE=${visible}"
      "-DPARTS=$<TARGET_PROPERTY:parts,DSLAUNCH_PARTS>"
      -P ${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake
    COMMAND ${CMAKE_COMMAND} -E touch ${checked}
    DEPENDS ${files} ${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Checking the includes of launcher/${part}" VERBATIM)

  list(FILTER files INCLUDE REGEX "[.]cc$")
  list(TRANSFORM arg_EXCEPT PREPEND ${part}/)
  list(REMOVE_ITEM files ${arg_EXCEPT})
  set(tests ${files})
  list(FILTER tests INCLUDE REGEX "_test[.]cc$")
  list(FILTER files EXCLUDE REGEX "_test[.]cc$")
  if(arg_OWN_RULES)
    add_library(${target} INTERFACE ${checked})
    target_link_libraries(${target} INTERFACE ${arg_LINKS})
  else()
    add_library(${target} STATIC ${files} ${checked})
    dslaunch_build_as_one_unit(${target})
    target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
    target_link_libraries(${target} PUBLIC ${arg_LINKS})
  endif()
  set_property(TARGET ${target} PROPERTY DSLAUNCH_VISIBLE_PARTS ${visible})
  if(tests)
    dslaunch_test(${name} OF ${target} SOURCES ${tests})
  endif()
endfunction()
