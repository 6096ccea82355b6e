# What the detection worker's tasks need besides a model. No LibTorch.
find_package(yaml-cpp CONFIG REQUIRED)
include(${PROJECT_SOURCE_DIR}/cmake/Lettering.cmake)

dslaunch_library(worker_detection_tasks
  SOURCES downloads.cc drawing.cc mlperf_log.cc parameters.cc target.cc typesetter.cc whole_yaml.cc
  LINKS dslaunch_worker_coco)
target_link_libraries(dslaunch_worker_detection_tasks PRIVATE lettering_libraries yaml-cpp::yaml-cpp)
dslaunch_test(worker_detection_tasks
  SOURCES drawing_test.cc parameters_test.cc target_test.cc typesetter_test.cc)
