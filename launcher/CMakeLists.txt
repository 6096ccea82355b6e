find_package(Boost CONFIG REQUIRED COMPONENTS process)
find_package(fmt CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)

# The prebuilt Abseil lacks the symbols that its headers use without NDEBUG.
add_compile_definitions(NDEBUG)

add_subdirectory(${PROJECT_SOURCE_DIR}/proto ${PROJECT_BINARY_DIR}/proto)
add_subdirectory(base)
add_subdirectory(link)

add_subdirectory(placement)
add_subdirectory(node)
add_subdirectory(cli)
add_subdirectory(output)
add_subdirectory(net)
add_subdirectory(bootstrap)
