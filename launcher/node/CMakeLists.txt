dslaunch_library(node
  SOURCES binding.cc cpus.cc gpus.cc node_plan.cc program.cc system_files.cc topology.cc
    venv_script.cc
  LINKS dslaunch_placement ${CMAKE_DL_LIBS})

# Headers only: the library is loaded at run time.
find_path(HWLOC_INCLUDE_DIR hwloc.h REQUIRED)
target_include_directories(dslaunch_node SYSTEM PRIVATE ${HWLOC_INCLUDE_DIR})
