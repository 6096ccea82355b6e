set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

add_executable(obedient_rank ranks/obedient_rank.c)
add_executable(printing_rank ranks/printing_rank.c)
add_executable(meeting_rank ranks/meeting_rank.c)
target_link_libraries(meeting_rank PRIVATE dslaunch::client)

add_executable(simulated_nodes simulated_nodes.cc)
target_compile_definitions(simulated_nodes PRIVATE NDEBUG)
target_link_libraries(simulated_nodes PRIVATE part_coordinator part_node_agent part_node_entry)
add_dependencies(simulated_nodes dslaunch_grpc)
