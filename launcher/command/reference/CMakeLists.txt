# The man page and the completion scripts. A program of the build writes them, so that the launcher
# itself carries none of this.
add_executable(write_reference completion.cc main.cc man_page.cc)
dslaunch_build_as_one_unit(write_reference)
set_target_properties(write_reference PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(write_reference PRIVATE -O0)
target_link_libraries(write_reference PRIVATE part_command_flags)

set(man_page ${share}/man/man1/dslaunch.1)
set(bash ${share}/bash-completion/completions/dslaunch)
set(zsh ${share}/zsh/site-functions/_dslaunch)
add_custom_command(OUTPUT ${man_page} ${bash} ${zsh}
  COMMAND write_reference man ${PROJECT_VERSION} ${man_page}
  COMMAND write_reference completion dslaunch.bash ${bash}
  COMMAND write_reference completion dslaunch.zsh ${zsh}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS write_reference dslaunch.bash dslaunch.zsh VERBATIM)
add_custom_target(reference ALL DEPENDS ${man_page} ${bash} ${zsh})
