add_executable(dslaunch
  agents.cc check.cc check_table.cc joined_node.cc main.cc run.cc session.cc)
dslaunch_build_as_one_unit(dslaunch)
target_link_libraries(dslaunch PRIVATE
  dslaunch_agent dslaunch_bootstrap dslaunch_coordinator dslaunch_jobs)
# A copy, installed or on another node, finds its libraries here. DT_RPATH, unlike DT_RUNPATH, also
# beats the user's LD_LIBRARY_PATH, which may hold another gRPC or libstdc++.
target_link_options(dslaunch PRIVATE
  "LINKER:--disable-new-dtags,-rpath,$ORIGIN/../lib/dslaunch")
