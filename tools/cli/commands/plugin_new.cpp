// `sandhost plugin new`.
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <string_view>

#include "commands/commands.hpp"
#include "console.hpp"
#include "files.hpp"
#include "install_prefix.hpp"
#include "plugin_project.hpp"
#include "posix/error.hpp"

namespace sandhost::cli {
namespace {

std::string expand_template(std::string_view pattern, const Dictionary& values) {
  std::string text(pattern);
  for (const auto& [placeholder, value] : values) {
    for (size_t at = 0; (at = text.find(placeholder, at)) != std::string::npos;
         at += value.size()) {
      text.replace(at, placeholder.size(), value);
    }
  }
  return text;
}

bool is_plugin_name(const std::string& name) {
  return !name.empty() && name.size() <= 64 && name[0] >= 'a' && name[0] <= 'z' &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string::npos;
}

}  // namespace

int plugin_new(const CliArguments& arguments) {
  const std::filesystem::path folder =
      std::filesystem::path(arguments.file + "/").lexically_normal().parent_path();
  const std::string name = folder.filename();
  if (!is_plugin_name(name)) {
    throw Error(ErrorCode::bad_request,
                "a plugin's name is a letter from a to z, then up to 63 of a-z, 0-9, _ and -");
  }
  if (std::filesystem::exists(folder) && !std::filesystem::is_empty(folder)) {
    throw Error(ErrorCode::bad_request, folder.string() + " is already there; choose another name");
  }
  prepare_output_folder(folder);
  const bool is_c = arguments.language.empty() || arguments.language == "c";
  const std::string source = is_c ? "plugin.c" : "plugin.cpp";
  const Dictionary values{{"@NAME@", name},
                          {"\"bubblewrap\"", '"' + name + '"'},
                          {"@LANGUAGE@", is_c ? "C" : "CXX"},
                          {"@PREFIX@", install_prefix()},
                          {"@SOURCE@", source}};
  const std::map<std::string, std::string_view> patterns{{source, is_c ? kCPlugin : kCppPlugin},
                                                         {"CMakeLists.txt", kPluginBuild},
                                                         {"README.md", kPluginReadme},
                                                         {"sandhost.yaml", kPluginConfig}};
  for (const auto& [file, pattern] : patterns) {
    if (!(std::ofstream(folder / file) << expand_template(pattern, values) << std::flush)) {
      fail("cannot write " + (folder / file).string());
    }
  }
  write_stdout("Wrote " + (folder / source).string() + ". Next, in that folder:\n" +
               expand_template("  cmake -B build && cmake --build build\n"
                               "  sandhost plugin test build/libsandhost_@NAME@.so\n",
                               values));
  return 0;
}

}  // namespace sandhost::cli
