# find_package(dslaunch) gives dslaunch::client, which needs nothing else.
# find_package(dslaunch COMPONENTS engine) also gives dslaunch::engine, which needs LibTorch.

include("${CMAKE_CURRENT_LIST_DIR}/client.cmake")
set(dslaunch_client_FOUND TRUE)

foreach(dslaunch_component IN LISTS dslaunch_FIND_COMPONENTS)
  if(dslaunch_component STREQUAL "engine" AND EXISTS "${CMAKE_CURRENT_LIST_DIR}/FindEngine.cmake")
    include("${CMAKE_CURRENT_LIST_DIR}/FindEngine.cmake")
  elseif(NOT dslaunch_component STREQUAL "client" AND dslaunch_FIND_REQUIRED_${dslaunch_component})
    set(dslaunch_FOUND FALSE)
    string(CONCAT dslaunch_NOT_FOUND_MESSAGE "This dslaunch has no component "
      "'${dslaunch_component}'. There is always 'client'. 'engine' is in no archive: it comes from "
      "`cmake --install` of a build with the workers.")
  endif()
endforeach()
unset(dslaunch_component)
