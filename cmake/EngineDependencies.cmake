# What the engine links, for our own build and for find_package(dslaunch COMPONENTS engine).
find_package(Crc32c CONFIG REQUIRED)
find_package(CURL 7.85 REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(LibArchive REQUIRED)
find_package(libjpeg-turbo 3 CONFIG REQUIRED)
find_package(nlohmann_json 3.11 CONFIG REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)
find_package(PNG REQUIRED)
find_package(Threads REQUIRED)
include(${CMAKE_CURRENT_LIST_DIR}/LibTorch.cmake)

# libexif has no CMake package.
if(NOT TARGET dslaunch::exif)
  find_library(EXIF_LIBRARY exif REQUIRED)
  find_path(EXIF_INCLUDE_DIR libexif/exif-data.h REQUIRED)
  add_library(dslaunch::exif UNKNOWN IMPORTED)
  set_target_properties(dslaunch::exif PROPERTIES
    IMPORTED_LOCATION ${EXIF_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${EXIF_INCLUDE_DIR})
endif()
