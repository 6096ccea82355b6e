dslaunch_library(diagnosis
  SOURCES advice.cc odd_rank.cc stacks.cc straggler_watch.cc
  LINKS dslaunch_base dslaunch_messages_proto)
dslaunch_test(diagnosis SOURCES advice_test.cc stacks_test.cc straggler_watch_test.cc)
