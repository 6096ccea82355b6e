# Compiler settings, and the functions that declare our libraries and unit tests.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# RE2's package sets this later, which would change every compile command at the second configure.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror
  # Designated initializers leave defaulted members out on purpose.
  -Wno-missing-field-initializers)
add_link_options(LINKER:--as-needed)
if(DSLAUNCH_SANITIZERS)
  add_compile_options(-fsanitize=${DSLAUNCH_SANITIZERS} -fno-sanitize-recover=all
    -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${DSLAUNCH_SANITIZERS})
endif()
if(DSLAUNCH_SANITIZERS STREQUAL thread)
  # TSan cannot see Asio's fences. It does see the mutex that also orders each handler.
  add_compile_options(-Wno-tsan)
endif()

if(DSLAUNCH_TESTS)
  enable_testing()
  find_package(GTest CONFIG REQUIRED)
  find_package(rapidcheck CONFIG REQUIRED)
  include(GoogleTest)
endif()

# The libraries' headers take far longer to compile and to lint than our code does, so each target
# is one unit. Names in a target's anonymous namespaces must therefore differ.
function(dslaunch_build_as_one_unit target)
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${DSLAUNCH_UNITY} UNITY_BUILD_BATCH_SIZE 0 UNITY_BUILD_RELOCATABLE ON)
  # GCC takes the included source files for headers.
  target_compile_options(${target} PRIVATE -Wno-subobject-linkage)
endfunction()

# dslaunch_library(NAME SOURCES ... LINKS ...) makes the static library dslaunch_NAME.
function(dslaunch_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINKS")
  add_library(dslaunch_${name} STATIC ${arg_SOURCES})
  dslaunch_build_as_one_unit(dslaunch_${name})
  target_include_directories(dslaunch_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(dslaunch_${name} PUBLIC ${arg_LINKS})
endfunction()

# dslaunch_test(NAME [OF TARGET] SOURCES ... LINKS ...) makes NAME_test, the unit tests of TARGET
# or else of dslaunch_NAME.
function(dslaunch_test name)
  if(NOT DSLAUNCH_TESTS)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "OF" "SOURCES;LINKS")
  if(NOT arg_OF)
    set(arg_OF dslaunch_${name})
  endif()
  add_executable(${name}_test ${arg_SOURCES})
  dslaunch_build_as_one_unit(${name}_test)
  set_target_properties(${name}_test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # Test bodies compile several times faster unoptimised, and run just as well.
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE
    ${arg_OF} ${arg_LINKS} GTest::gmock_main rapidcheck)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    PROPERTIES LABELS ${name} TIMEOUT 120 ENVIRONMENT RC_PARAMS=seed=1)
endfunction()
