find_package(CLI11 CONFIG REQUIRED)
set(dslaunch_worker_headers ${CMAKE_CURRENT_SOURCE_DIR})
include(${PROJECT_SOURCE_DIR}/cmake/EngineDependencies.cmake)

dslaunch_library(worker_base
  SOURCES base/console.cc base/flags.cc base/json_file.cc base/keep_earlier.cc base/memory.cc
    base/signals.cc base/staged_file.cc base/system.cc base/text_encoding.cc
  LINKS fmt::fmt nlohmann_json::nlohmann_json)
target_link_libraries(dslaunch_worker_base PRIVATE $<BUILD_LOCAL_INTERFACE:CLI11::CLI11>)
# CLI11 runs once, and optimising it takes longer than the rest of this library.
set_source_files_properties(base/flags.cc PROPERTIES COMPILE_OPTIONS -O0)
dslaunch_test(worker_base
  SOURCES base/console_test.cc base/flags_test.cc base/json_file_test.cc base/staged_file_test.cc)

dslaunch_library(worker_data
  SOURCES data/archive_reader.cc data/archive_unpacking.cc data/cache.cc data/checksum.cc
    data/cifar10_files.cc data/cifar10_pickle.cc data/demo_set.cc data/download.cc data/image_set.cc
    data/pickle.cc data/picture.cc data/picture_orientation.cc data/sampler.cc data/sha256.cc
  LINKS dslaunch_worker_base CURL::libcurl dslaunch::exif LibArchive::LibArchive
    libjpeg-turbo::turbojpeg OpenSSL::Crypto PNG::PNG)
dslaunch_test(worker_data
  SOURCES data/cifar10_files_test.cc data/cifar10_pickle_test.cc data/demo_set_test.cc
    data/download_test.cc data/picture_test.cc data/sampler_test.cc)

dslaunch_library(worker_engine
  SOURCES data/batch.cc data/cifar10_source.cc data/device_images.cc distributed/backends.cc
    distributed/device_choice.cc distributed/gather_texts.cc distributed/gpu.cc
    distributed/group.cc distributed/job.cc distributed/launcher_store.cc distributed/rendezvous.cc
    distributed/shared_memory_sum.cc engine/batch_sizes.cc engine/bucket.cc
    engine/checkpoint_folder.cc engine/checkpoint_state.cc engine/checkpoints.cc
    engine/compute_clock.cc engine/config_section.cc engine/deepspeed_config.cc
    engine/earlier_run.cc engine/engine.cc engine/expert_routing.cc engine/gradient_reducer.cc
    engine/host_reads.cc engine/layout.cc engine/ledger.cc engine/loss_scaler.cc
    engine/metrics_log.cc engine/mixture_of_experts.cc engine/muon.cc engine/optimizer.cc
    engine/read_pace.cc engine/run_settings.cc engine/safetensors.cc engine/schedule.cc
    engine/step_graphs.cc engine/tensorboard.cc engine/weight_gatherer.cc engine/weights.cc
  # LibTorch leads: the prefix that has the other libraries may hold a second LibTorch's headers.
  LINKS dslaunch::torch dslaunch_worker_data dslaunch::client Crc32c::crc32c Threads::Threads)
add_library(dslaunch::engine ALIAS dslaunch_worker_engine)
dslaunch_test(worker_engine
  SOURCES data/device_images_test.cc distributed/device_choice_test.cc
    engine/checkpoint_folder_test.cc engine/deepspeed_config_test.cc engine/engine_test.cc
    engine/expert_routing_test.cc engine/loss_scaler_test.cc engine/optimizer_test.cc
    engine/run_settings_test.cc engine/safetensors_test.cc engine/step_graphs_test.cc)

# These tests need a launcher, so pytest runs them as the ranks of a job.
if(DSLAUNCH_TESTS)
  add_executable(launcher_store_test distributed/launcher_store_test.cc)
  set_target_properties(launcher_store_test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_compile_options(launcher_store_test PRIVATE -O0)
  target_link_libraries(launcher_store_test PRIVATE dslaunch_worker_engine GTest::gmock_main)
endif()

add_subdirectory(cifar10)
add_subdirectory(kernels)
add_subdirectory(ddp)
add_subdirectory(detection)
