set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

# dslaunch_proto(NAME FILE [LINKS ...] [GRPC]) compiles dslaunch/v1/FILE.proto to dslaunch_NAME.
function(dslaunch_proto name file)
  cmake_parse_arguments(PARSE_ARGV 2 arg "GRPC" "" "LINKS")
  set(target dslaunch_${name})
  set(common TARGET ${target} PROTOS ${CMAKE_CURRENT_SOURCE_DIR}/dslaunch/v1/${file}.proto
    IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR} PROTOC_OUT_DIR ${generated})
  add_library(${target} STATIC)
  # Nothing uses reflection, whose tables every start would load and index.
  protobuf_generate(${common} LANGUAGE cpp PLUGIN_OPTIONS lite)
  if(arg_GRPC)
    protobuf_generate(${common} LANGUAGE grpc GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
      PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>")
  endif()
  target_include_directories(${target} SYSTEM PUBLIC ${generated})
  target_link_libraries(${target} PUBLIC protobuf::libprotobuf-lite ${arg_LINKS})
  target_compile_options(${target} PRIVATE -w)
endfunction()

dslaunch_proto(report_proto report)
dslaunch_proto(setup_proto setup)
dslaunch_proto(survey_proto survey)
dslaunch_proto(debugger_proto debugger)
dslaunch_proto(succession_proto succession)
dslaunch_proto(messages_proto messages
  LINKS dslaunch_succession_proto
    dslaunch_debugger_proto dslaunch_report_proto dslaunch_setup_proto dslaunch_survey_proto)
dslaunch_proto(coordinator_proto coordinator GRPC LINKS dslaunch_messages_proto gRPC::grpc++)
dslaunch_proto(events_proto events LINKS dslaunch_messages_proto)
dslaunch_proto(keeper_proto keeper)
dslaunch_proto(ticket_proto ticket)
dslaunch_proto(tree_proto tree LINKS dslaunch_ticket_proto)
dslaunch_proto(chronicle_proto chronicle LINKS dslaunch_report_proto)
dslaunch_proto(jobs_proto jobs
  LINKS dslaunch_chronicle_proto dslaunch_debugger_proto dslaunch_survey_proto)
dslaunch_proto(council_proto council LINKS dslaunch_events_proto dslaunch_jobs_proto)
