# Headers only: the library is loaded at run time.
target_include_directories(part_node_devices SYSTEM PRIVATE ${HWLOC_INCLUDE_DIR})

if(DSLAUNCH_TESTS)
  # In a folder of its own, so that only a test that asks for it finds it.
  add_library(stand_in_nvml MODULE stand_in_nvml.cc)
  set_target_properties(stand_in_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/nvml)
  target_compile_definitions(node_devices_test PRIVATE STAND_IN_NVML="$<TARGET_FILE:stand_in_nvml>")
  add_dependencies(node_devices_test stand_in_nvml)
endif()
