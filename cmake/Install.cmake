# The components of `cmake --install`: client, launcher, workers and engine. The layout is fixed,
# and every path in it is relative, so an installed tree can be moved.

include(CMakePackageConfigHelpers)
set(package_files lib/cmake/dslaunch)
set(install_staging ${PROJECT_BINARY_DIR}/install)

# install_programs(COMPONENT TARGETS ... RPATH ... [LOADS GLOB...] [DESTINATION FOLDER]
#   [EXCLUDE_FROM_ALL])
#
# With the pinned toolchain, the programs get private copies of its libraries. With another, they
# keep the paths of those that they were linked to.
function(install_programs component)
  cmake_parse_arguments(PARSE_ARGV 1 arg "EXCLUDE_FROM_ALL" "RPATH;DESTINATION" "TARGETS;LOADS")
  if(NOT arg_DESTINATION)
    set(arg_DESTINATION bin)
  endif()
  if(arg_EXCLUDE_FROM_ALL)
    list(APPEND component EXCLUDE_FROM_ALL)
  endif()
  install(TARGETS ${arg_TARGETS} DESTINATION ${arg_DESTINATION} COMPONENT ${component})
  # INSTALL_RPATH_USE_LINK_PATH leaves out what lies in the project, as a user's ./env may.
  set(inner_folders)
  foreach(prefix ${CMAKE_PREFIX_PATH})
    cmake_path(IS_PREFIX PROJECT_SOURCE_DIR "${prefix}" NORMALIZE is_in_source)
    cmake_path(IS_PREFIX PROJECT_BINARY_DIR "${prefix}" NORMALIZE is_in_build)
    if(is_in_source OR is_in_build)
      list(APPEND inner_folders ${prefix}/lib)
    endif()
  endforeach()
  foreach(target ${arg_TARGETS})
    # An RPATH that CMake will rewrite gets an empty entry, which means the working directory.
    get_property(library_folders TARGET ${target} PROPERTY BUILD_RPATH)
    list(APPEND library_folders ${inner_folders})
    set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON
      INSTALL_RPATH "${arg_RPATH};${library_folders}" INSTALL_RPATH_USE_LINK_PATH ON)
    # The user's LD_LIBRARY_PATH may hold another gRPC or LibTorch. DT_RPATH beats it.
    target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  endforeach()
  if(NOT DSLAUNCH_PREFIX)
    return()
  endif()
  list(TRANSFORM arg_TARGETS REPLACE ".+" "${arg_DESTINATION}/$<TARGET_FILE_NAME:\\0>")
  install(CODE "
    include([[${CMAKE_CURRENT_FUNCTION_LIST_DIR}/Bundle.cmake]])
    bundle_libraries(FROM [[${DSLAUNCH_PREFIX}/lib]] READELF [[${CMAKE_READELF}]]
      PROGRAMS ${arg_TARGETS} RPATH [[${arg_RPATH}]] LOADS ${arg_LOADS})"
    COMPONENT ${component})
endfunction()

# client
set_target_properties(dslaunch_client PROPERTIES EXPORT_NAME client BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS dslaunch_client EXPORT client
  LIBRARY DESTINATION lib COMPONENT client INCLUDES DESTINATION include)
# The toolchain's compiler adds its own folder to every RPATH.
install(CODE [[file(RPATH_REMOVE
  FILE "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/lib/$<TARGET_FILE_NAME:dslaunch_client>")]]
  COMPONENT client)
install(DIRECTORY launcher/client/include/ DESTINATION include COMPONENT client)
install(EXPORT client NAMESPACE dslaunch:: DESTINATION ${package_files} COMPONENT client)
write_basic_package_version_file(${install_staging}/dslaunchConfigVersion.cmake
  COMPATIBILITY SameMinorVersion)
install(FILES cmake/dslaunchConfig.cmake ${install_staging}/dslaunchConfigVersion.cmake
  DESTINATION ${package_files} COMPONENT client)
configure_file(cmake/dslaunch.pc.in ${install_staging}/dslaunch.pc @ONLY)
install(FILES ${install_staging}/dslaunch.pc DESTINATION lib/pkgconfig COMPONENT client)
install(DIRECTORY python/dslaunch DESTINATION share/dslaunch/python COMPONENT client
  PATTERN __pycache__ EXCLUDE)
install(FILES python/pyproject.toml DESTINATION share/dslaunch/python COMPONENT client)
install(FILES LICENSE DESTINATION share/doc/dslaunch COMPONENT client)

if(DSLAUNCH_LAUNCHER)
  # A copy that is sent to another node finds its libraries in the same place.
  install_programs(launcher TARGETS dslaunch RPATH "$ORIGIN/../lib/dslaunch")
  install_programs(launcher TARGETS dslaunch_grpc DESTINATION lib/dslaunch RPATH "$ORIGIN")
  install(TARGETS dslaunch_sigterm_filter LIBRARY DESTINATION lib/dslaunch COMPONENT launcher)
  install(CODE [[file(RPATH_REMOVE FILE
    "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/lib/dslaunch/$<TARGET_FILE_NAME:dslaunch_sigterm_filter>")]]
    COMPONENT launcher)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/share/ DESTINATION share COMPONENT launcher)
  install(DIRECTORY hostfiles examples DESTINATION share/dslaunch USE_SOURCE_PERMISSIONS
    COMPONENT launcher
    # Images are built from a checkout.
    PATTERN Dockerfile* EXCLUDE PATTERN mlcube EXCLUDE PATTERN __pycache__ EXCLUDE)
  install(FILES README.md CHANGELOG.md CONTRIBUTING.md DESTINATION share/doc/dslaunch
    COMPONENT launcher)
  install(DIRECTORY docs DESTINATION share/doc/dslaunch COMPONENT launcher)
endif()

if(DSLAUNCH_WORKERS)
  set(workers worker_cifar10 worker_ddp worker_detection)
  set(worker_rpath "$ORIGIN/../lib/dslaunch:$ORIGIN/../lib")
  if(DSLAUNCH_PREFIX AND DSLAUNCH_CUDA)
    # PyTorch is gigabytes and not the toolchain's, so one link leads to the folder that holds it.
    get_property(folders GLOBAL PROPERTY DSLAUNCH_TORCH_LIBRARY_FOLDERS)
    list(GET folders 0 torch_libraries)
    get_filename_component(packages ${torch_libraries}/../.. ABSOLUTE)
    foreach(folder IN LISTS folders)
      file(RELATIVE_PATH inner ${packages} ${folder})
      string(APPEND worker_rpath ":$ORIGIN/../lib/dslaunch/pytorch/${inner}")
    endforeach()
    file(MAKE_DIRECTORY ${install_staging})
    file(CREATE_LINK ${packages} ${install_staging}/pytorch SYMBOLIC)
    install(FILES ${install_staging}/pytorch DESTINATION lib/dslaunch COMPONENT workers)
  endif()
  install_programs(workers TARGETS ${workers} RPATH "${worker_rpath}"
    # MKL's kernels for each kind of CPU.
    LOADS libmkl_def.so.* libmkl_mc*.so.* libmkl_avx*.so.* libmkl_vml_*.so.*)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/dslaunch/fonts DESTINATION lib/dslaunch
    COMPONENT workers)

  set_target_properties(dslaunch_worker_engine PROPERTIES EXPORT_NAME engine)
  set_target_properties(dslaunch_worker_data PROPERTIES EXPORT_NAME engine_data)
  set_target_properties(dslaunch_worker_base PROPERTIES EXPORT_NAME engine_base)
  target_compile_features(dslaunch_worker_base INTERFACE cxx_std_20)
  install(TARGETS dslaunch_worker_engine dslaunch_worker_data dslaunch_worker_base EXPORT engine
    ARCHIVE DESTINATION lib COMPONENT engine INCLUDES DESTINATION include/dslaunch)
  install(DIRECTORY worker/base worker/data worker/distributed worker/engine
    DESTINATION include/dslaunch/worker COMPONENT engine FILES_MATCHING PATTERN *.h
    PATTERN testing.h EXCLUDE)
  install(EXPORT engine NAMESPACE dslaunch:: DESTINATION ${package_files} COMPONENT engine)
  get_property(torch_version GLOBAL PROPERTY DSLAUNCH_TORCH_VERSION)
  configure_file(cmake/FindEngine.cmake.in ${install_staging}/FindEngine.cmake @ONLY)
  install(FILES ${install_staging}/FindEngine.cmake cmake/EngineDependencies.cmake
    cmake/Cuda.cmake cmake/LibTorch.cmake DESTINATION ${package_files} COMPONENT engine)
endif()
