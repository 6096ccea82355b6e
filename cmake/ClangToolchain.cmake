# For libFuzzer: the Clang of the linters' environment, with the headers and libraries of the usual one.
include(${CMAKE_CURRENT_LIST_DIR}/CondaToolchain.cmake)

cmake_path(REPLACE_FILENAME DSLAUNCH_PREFIX lint/bin/clang OUTPUT_VARIABLE CMAKE_C_COMPILER)
set(CMAKE_CXX_COMPILER ${CMAKE_C_COMPILER} --driver-mode=g++)
string(JOIN " " CMAKE_C_FLAGS_INIT --no-default-config --target=x86_64-conda-linux-gnu
  --gcc-toolchain=${DSLAUNCH_PREFIX} --sysroot=${DSLAUNCH_PREFIX}/x86_64-conda-linux-gnu/sysroot)
# Later Clangs mangle some templates' names unlike the GCC that built the libraries. Warnings are
# left to GCC and clang-tidy.
set(CMAKE_CXX_FLAGS_INIT "${CMAKE_C_FLAGS_INIT} -fclang-abi-compat=17 -w")
