#include <exception>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "launcher/command/flags/user_file.h"
#include "launcher/command/reference/completion.h"
#include "launcher/command/reference/man_page.h"

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 3 || (words[0] != "man" && words[0] != "completion")) {
    throw std::runtime_error("give `man VERSION OUTPUT` or `completion SCRIPT OUTPUT`");
  }
  const std::string text =
      words[0] == "man"
          ? dslaunch::ManPage(words[1])
          : dslaunch::WithCompletionTables(dslaunch::ReadUserFile(words[1], "script"));
  std::filesystem::create_directories(std::filesystem::absolute(words[2]).parent_path());
  if (!(std::ofstream(words[2]) << text << std::flush)) {
    throw std::runtime_error("cannot write " + words[2]);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "write_reference: " << error.what() << '\n';
  return 1;
}
