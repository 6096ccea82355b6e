# Run by `cmake --install`, once the programs are in place.

# Sets `out` to the names in the dynamic sections of the files that follow.
function(list_needed out readelf)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C "${readelf}" --dynamic ${ARGN}
    OUTPUT_VARIABLE sections COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX REPLACE "[][]" "|" sections "${sections}")
  string(REGEX MATCHALL "Shared library: \\|[^|]+" names "${sections}")
  list(TRANSFORM names REPLACE ".*\\|" "")
  set(${out} ${names} PARENT_SCOPE)
endfunction()

# Sets `out` to those of the names that are in `folder`, and all that they need from there. What the
# folder lacks is the system's: glibc, and a GPU's driver.
function(close_over_needs out readelf folder)
  set(found "")
  set(wanted ${ARGN})
  while(wanted)
    set(files "")
    foreach(name IN LISTS wanted)
      list(FIND found "${name}" index)
      if(index EQUAL -1 AND EXISTS "${folder}/${name}")
        list(APPEND found "${name}")
        list(APPEND files "${folder}/${name}")
      endif()
    endforeach()
    set(wanted "")
    if(files)
      list_needed(wanted "${readelf}" ${files})
    endif()
  endwhile()
  list(SORT found)
  set(${out} ${found} PARENT_SCOPE)
endfunction()

# bundle_libraries(FROM FOLDER READELF FILE PROGRAMS PATH... RPATH PATH [LOADS GLOB...])
#
# Copies into lib/dslaunch the libraries of FOLDER that the programs link or open by name, and those
# that match LOADS. The programs' paths are relative to the prefix.
function(bundle_libraries)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "FROM;READELF;RPATH" "PROGRAMS;LOADS")
  set(wanted "")
  foreach(program IN LISTS arg_PROGRAMS)
    set(file "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/${program}")
    file(RPATH_SET FILE "${file}" NEW_RPATH "${arg_RPATH}")
    # A name for dlopen is a string in the file, as one in the dynamic section is.
    file(STRINGS "${file}" names REGEX "^lib[-+._A-Za-z0-9]+\\.so[.0-9]*$")
    # The preloaded library, which the launcher carries, looks for these in a rank and loads none.
    if(program MATCHES "/dslaunch$")
      list(FILTER names EXCLUDE REGEX "^libtorch")
    endif()
    list(APPEND wanted ${names})
  endforeach()
  foreach(pattern IN LISTS arg_LOADS)
    file(GLOB names RELATIVE "${arg_FROM}" "${arg_FROM}/${pattern}")
    list(APPEND wanted ${names})
  endforeach()
  close_over_needs(libraries "${arg_READELF}" "${arg_FROM}" ${wanted})

  set(folder "${CMAKE_INSTALL_PREFIX}/lib/dslaunch")
  list(LENGTH libraries count)
  message(STATUS "Installing: ${count} libraries into $ENV{DESTDIR}${folder}")
  foreach(name IN LISTS libraries)
    file(REAL_PATH "${arg_FROM}/${name}" real)
    string(MD5 key "${real}")
    if(DEFINED first_name_${key})
      # libgomp.so.1 is libomp.so, and two files would be two OpenMP runtimes in one process.
      file(CREATE_LINK ${first_name_${key}} "$ENV{DESTDIR}${folder}/${name}" SYMBOLIC)
      list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${folder}/${name}")
    else()
      set(first_name_${key} ${name})
      file(INSTALL DESTINATION "${folder}" TYPE PROGRAM MESSAGE_NEVER RENAME ${name} FILES "${real}")
    endif()
  endforeach()
  set(CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_MANIFEST_FILES} PARENT_SCOPE)
endfunction()
