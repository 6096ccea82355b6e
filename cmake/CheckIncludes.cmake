# Fails if one of PART's FILES includes a header of a part that is not VISIBLE to it. PARTS lists
# them all, each before any that encloses it.
cmake_minimum_required(VERSION 3.28)

foreach(file IN LISTS FILES)
  file(STRINGS ${file} includes REGEX "^ *# *include *[\"<](launcher/|worker/|[.][.]/)")
  foreach(include IN LISTS includes)
    set(owner "")
    foreach(part IN LISTS PARTS)
      if(include MATCHES "[\"<]launcher/${part}/" AND NOT include MATCHES "[.][.]/")
        set(owner ${part})
        break()
      endif()
    endforeach()
    if(NOT owner IN_LIST VISIBLE)
      message(SEND_ERROR " launcher/${file}: ${include}\n"
        " ${PART} does not use that header's part. If the part lies below, add it to USES in\n"
        " launcher/CMakeLists.txt; if not, move what both need to a part below them.")
    endif()
  endforeach()
endforeach()
