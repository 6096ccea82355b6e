add_subdirectory(coco)
add_subdirectory(tasks)
