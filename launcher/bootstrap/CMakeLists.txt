dslaunch_library(bootstrap
  SOURCES
    dial_route.cc
  LINKS dslaunch_net)
dslaunch_test(bootstrap
  SOURCES
    dial_route_test.cc)
