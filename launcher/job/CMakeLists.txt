dslaunch_library(job
  SOURCES
    attempt_state.cc blame.cc failure.cc job.cc job_end.cc job_start.cc restart_budget.cc
    seating.cc traceback.cc
  LINKS dslaunch_base dslaunch_diagnosis dslaunch_messages_proto)
dslaunch_test(job SOURCES blame_test.cc job_test.cc random_schedules_test.cc)
