# Under DSLAUNCH_FUZZ each target is a libFuzzer program. Otherwise the targets of the launcher, and
# those of the workers, make one test that replays inputs/, which keeps them compiled and linted.

include_directories(${PROJECT_SOURCE_DIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_compile_definitions(NDEBUG)

# dslaunch_fuzz(PART TARGETS ... LIBRARIES ... CODE ... CODE_LINKS ...). The test links PART's own
# LIBRARIES. The fuzzers compile only the CODE that they reach, which is much quicker.
function(dslaunch_fuzz part)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "TARGETS;LIBRARIES;CODE;CODE_LINKS")
  if(DSLAUNCH_FUZZ)
    list(TRANSFORM arg_CODE PREPEND ${PROJECT_SOURCE_DIR}/${part}/)
    add_library(${part}_fuzzed STATIC ${arg_CODE})
    target_compile_options(${part}_fuzzed PRIVATE -fsanitize=fuzzer-no-link)
    target_link_libraries(${part}_fuzzed PUBLIC ${arg_CODE_LINKS})
    foreach(name IN LISTS arg_TARGETS)
      add_executable(fuzz_${name} libfuzzer.cc ${part}/${name}.cc)
      target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
      target_link_libraries(fuzz_${name} PRIVATE ${part}_fuzzed)
    endforeach()
  else()
    list(TRANSFORM arg_TARGETS REPLACE ".+" "${part}/\\0.cc")
    add_executable(${part}_replay libfuzzer.cc replay.cc ${arg_TARGETS})
    dslaunch_build_as_one_unit(${part}_replay)
    target_compile_options(${part}_replay PRIVATE -O0)
    target_link_libraries(${part}_replay PRIVATE ${arg_LIBRARIES})
    add_test(NAME FuzzInputs.${part} COMMAND ${part}_replay
      WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  endif()
endfunction()

if(DSLAUNCH_FUZZ)
  # Packages are known only in the folder that found them.
  set(dslaunch_worker_headers ${PROJECT_SOURCE_DIR}/worker)
  include(${PROJECT_SOURCE_DIR}/cmake/EngineDependencies.cmake)
  foreach(package IN ITEMS Boost nlohmann_json Protobuf re2 simdjson spdlog)
    find_package(${package} CONFIG REQUIRED)
  endforeach()
endif()

if(DSLAUNCH_LAUNCHER)
  dslaunch_fuzz(launcher
    TARGETS env_file filters flight_dump hostfile line_buffer node_lists renderer
    LIBRARIES part_command_flags part_coordinator_output part_node_agent
    CODE
      base/errors.cc base/fd.cc base/spawn.cc base/system.cc base/text.cc
      command/flags/slurm_allocation.cc command/flags/values.cc coordinator/output/bar_tracker.cc
      coordinator/output/deduplicator.cc coordinator/output/json_printer.cc
      coordinator/output/likeness.cc
      coordinator/output/renderer.cc coordinator/output/roster.cc coordinator/output/safe_text.cc
      coordinator/output/text_printer.cc coordinator/output/timestamp.cc model/placement/env_file.cc
      model/placement/expansion.cc model/placement/filters.cc model/placement/host_words.cc
      model/placement/hostfile.cc model/placement/lists.cc model/placement/name_pattern.cc
      model/placement/source.cc model/placement/text_file.cc node/agent/output/line_buffer.cc
      node/collectives/pickle.cc node/collectives/plain_data.cc node/collectives/rank_record.cc
      node/collectives/recorded_calls.cc
    CODE_LINKS dslaunch_messages_proto absl::strings Boost::headers nlohmann_json::nlohmann_json
      re2::re2 spdlog::spdlog utf8_range::utf8_validity)
endif()

if(DSLAUNCH_WORKERS)
  dslaunch_fuzz(worker
    TARGETS annotations manifest masks safetensors
    LIBRARIES dslaunch_worker_engine dslaunch_worker_coco
    CODE
      base/json_file.cc base/system.cc base/text_encoding.cc data/sha256.cc
      detection/coco/annotation_reader.cc detection/coco/annotation_writer.cc
      detection/coco/json_file.cc detection/coco/json_text.cc detection/coco/json_values.cc
      detection/coco/mask.cc detection/coco/polygon.cc engine/checkpoint_folder.cc
      engine/safetensors.cc
    CODE_LINKS dslaunch::torch fmt::fmt OpenSSL::Crypto simdjson::simdjson)
endif()
