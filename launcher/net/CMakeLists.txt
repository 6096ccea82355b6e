dslaunch_library(net
  SOURCES address.cc channel.cc credential.cc dialer.cc interfaces.cc key_file.cc listener.cc
  LINKS dslaunch_base dslaunch_placement OpenSSL::SSL)
dslaunch_test(net SOURCES connection_test.cc credential_test.cc interfaces_test.cc)
