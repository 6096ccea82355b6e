find_package(Boost CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(re2 CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_path(HWLOC_INCLUDE_DIR hwloc.h REQUIRED)
find_path(TOML_INCLUDE_DIR toml++/toml.h REQUIRED)

# The prebuilt Abseil lacks the symbols that its headers use without NDEBUG.
add_compile_definitions(NDEBUG)

add_subdirectory(${PROJECT_SOURCE_DIR}/proto ${PROJECT_BINARY_DIR}/proto)
include(${PROJECT_SOURCE_DIR}/cmake/Parts.cmake)

# From the bottom up. A part sees the parts that it uses, and those that they use.
dslaunch_part(base LINKS absl::strings Boost::headers spdlog::spdlog fmt::fmt Threads::Threads)

dslaunch_part(model/placement USES base LINKS dslaunch_setup_proto)
dslaunch_part(model/description USES model/placement)
dslaunch_part(model/diagnosis USES base LINKS dslaunch_messages_proto)
dslaunch_part(model/job USES model/description model/diagnosis LINKS dslaunch_events_proto)
dslaunch_part(model/progress USES base LINKS dslaunch_chronicle_proto re2::re2)
dslaunch_part(model/council USES base LINKS dslaunch_council_proto)

dslaunch_part(wire/frames USES base)
dslaunch_part(wire/streams USES base LINKS dslaunch_messages_proto ${CMAKE_DL_LIBS}
  EXCEPT grpc_module.cc tsan_support.cc)
dslaunch_part(wire/tls USES model/placement wire/streams LINKS OpenSSL::SSL)
dslaunch_part(wire/tunnel USES wire/tls LINKS dslaunch_ticket_proto ${CMAKE_DL_LIBS})
dslaunch_part(wire/council USES model/council wire/frames wire/tls)

dslaunch_part(client/preload OWN_RULES LINKS dslaunch_preload_image)
dslaunch_part(client/shield USES base EXCEPT sigterm_filter.cc)
dslaunch_part(client OWN_RULES USES wire/frames)

dslaunch_part(node/devices USES model/placement LINKS ${CMAKE_DL_LIBS} EXCEPT stand_in_nvml.cc)
dslaunch_part(node/collectives USES client/preload model/diagnosis
  LINKS nlohmann_json::nlohmann_json)
dslaunch_part(node/inspect USES model/diagnosis node/devices)
dslaunch_part(node/keeper USES client/preload node/inspect wire/frames LINKS dslaunch_keeper_proto)
dslaunch_part(node/torch_store USES client/preload wire/tls)
dslaunch_part(node/agent
  USES client client/shield model/job node/collectives node/keeper node/torch_store wire/council
  LINKS nlohmann_json::nlohmann_json utf8_range::utf8_validity)
dslaunch_part(node/entry USES wire/tunnel)

dslaunch_part(coordinator/output USES model/description model/progress
  LINKS dslaunch_messages_proto absl::strings nlohmann_json::nlohmann_json utf8_range::utf8_validity)
dslaunch_part(coordinator/reach USES client/shield model/description wire/tunnel
  LINKS dslaunch_tree_proto)
dslaunch_part(coordinator USES client coordinator/output coordinator/reach model/job wire/council)

dslaunch_part(command/flags USES model/description model/progress node/devices LINKS absl::time)
dslaunch_part(command/reference OWN_RULES USES command/flags)
dslaunch_part(command/records USES command/flags coordinator/output wire/council
  LINKS dslaunch_jobs_proto)
dslaunch_part(command/metrics USES coordinator/output LINKS dslaunch_jobs_proto)
dslaunch_part(command USES command/metrics command/records coordinator node/agent node/entry EXCEPT main.cc)

# What some parts need besides.
foreach(folder IN ITEMS wire/streams client/preload client/shield node/devices command)
  add_subdirectory(${folder})
endforeach()
if(DSLAUNCH_TESTS)
  add_dependencies(coordinator_test dslaunch_grpc)
  add_dependencies(wire_tunnel_test dslaunch_grpc)
endif()
target_include_directories(part_client INTERFACE client/include)
