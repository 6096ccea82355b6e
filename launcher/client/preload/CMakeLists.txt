# The loader puts it into every program of a rank, so it needs libc alone.
add_library(preload MODULE debugger_hook.cc flood.cc inheritance.cc preload.cc python.cc
  recorder_service.cc restart_hook.cc stdio_functions.cc store_connection.cc store_handover.cc
  torch_caller.cc torch_recorder.cc)
set_target_properties(preload PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} CXX_VISIBILITY_PRESET hidden
  SKIP_BUILD_RPATH ON)
target_include_directories(preload PRIVATE ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(preload PRIVATE
  -fno-exceptions -fno-threadsafe-statics -fno-sanitize=all -U_FORTIFY_SOURCE
  -U_GLIBCXX_ASSERTIONS -D_GLIBCXX_NO_ASSERTIONS)
set_source_files_properties(torch_recorder.cc PROPERTIES COMPILE_OPTIONS -fexceptions)
target_link_options(preload PRIVATE -fno-sanitize=all -nostdlib++ -static-libgcc -s
  LINKER:-z,defs,-Bsymbolic-functions)
target_link_libraries(preload PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS debugger_hook.py)
file(READ debugger_hook.py hook)
file(CONFIGURE OUTPUT debugger_hook_source.h @ONLY
  CONTENT "inline constexpr const char* kDebuggerHookSource = R\"py(@hook@)py\";\n")

# Each after those that it imports.
set(modules "")
foreach(name IN ITEMS agent snapshot inert opening process inputs preload standby exit restart)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS restart/_dslaunch_${name}.py)
  file(READ restart/_dslaunch_${name}.py source)
  string(APPEND modules "{\"_dslaunch_${name}\", R\"py(${source})py\"},\n")
endforeach()
file(CONFIGURE OUTPUT restart_hook_source.h @ONLY CONTENT
  "#include <array>\nstruct RestartModule { const char* name; const char* source; };
inline constexpr auto kRestartModules = std::to_array<RestartModule>({@modules@});\n")

# It travels inside dslaunch, and so reaches every node that an agent does.
set(image ${CMAKE_CURRENT_BINARY_DIR}/image.cc)
add_custom_command(OUTPUT ${image}
  COMMAND ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:preload> -DOUTPUT=${image}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/Embed.cmake
  DEPENDS preload Embed.cmake VERBATIM)
add_library(dslaunch_preload_image STATIC ${image})
target_include_directories(dslaunch_preload_image PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(dslaunch_preload_image PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

if(DSLAUNCH_TESTS)
  add_executable(flooding_rank flooding_rank.cc)
  set_target_properties(flooding_rank PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # Each call in it must reach the function that it names.
  target_compile_options(flooding_rank PRIVATE -fno-builtin -U_FORTIFY_SOURCE)
endif()
