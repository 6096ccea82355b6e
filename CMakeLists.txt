cmake_minimum_required(VERSION 3.28)
project(dslaunch VERSION 0.1.0 LANGUAGES C CXX)

option(DSLAUNCH_LAUNCHER "Build the launcher, which needs gRPC" ON)
option(DSLAUNCH_WORKERS "Build the workers, which need LibTorch" ON)
option(DSLAUNCH_CUDA "Build the workers for CUDA and NCCL" OFF)
option(DSLAUNCH_TESTS "Build the tests and examples" OFF)
set(DSLAUNCH_SANITIZERS "" CACHE STRING "A value for -fsanitize=")

include(cmake/Conventions.cmake)

add_subdirectory(launcher/client)
if(DSLAUNCH_LAUNCHER)
  add_subdirectory(launcher)
endif()
if(DSLAUNCH_WORKERS)
  add_subdirectory(worker)
endif()
