// `sandhost plugin new`.
#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "commands/commands.hpp"
#include "console.hpp"
#include "files.hpp"
#include "install_prefix.hpp"
#include "plugin_project.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"

namespace sandhost::cli {
namespace {

// The files of a project, and the values of the placeholders in them.
struct ProjectTemplate {
  Dictionary files;
  Dictionary values;
};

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

ProjectTemplate cmake_project(const std::string& name, bool is_c) {
  const std::string source = is_c ? "plugin.c" : "plugin.cpp";
  return {{{source, std::string(is_c ? kCPlugin : kCppPlugin)},
           {"CMakeLists.txt", std::string(kPluginBuild)},
           {"sandhost.yaml", std::string(kPluginConfig)},
           {".gitignore", "/build/\n"}},
          {{"@BUILD@", "cmake -B build && cmake --build build"},
           {"@GUIDE@", "plugins.md"},
           {"@LANGUAGE@", is_c ? "C" : "CXX"},
           {"@LIBRARY@", "build/libsandhost_" + name + ".so"},
           {"@PREFIX@", install_prefix()},
           {"@SOURCE@", source}}};
}

// The project depends on the installed crate, and is made from the files that come with it.
ProjectTemplate cargo_project(std::string name) {
  // Cargo allows no hyphen in a library's name.
  std::ranges::replace(name, '-', '_');
  if (name == "plugin_api") {
    throw Error(ErrorCode::bad_request, "sandhost's own crate has that name; choose another");
  }
  const std::filesystem::path crate = install_prefix() / "share/sandhost/rust";
  const auto from_crate = [&](const char* file) {
    std::string text = read_file(crate / file);
    if (!text.empty()) return text;
    throw Error(ErrorCode::bad_request,
                "cannot read " + (crate / file).string() + "; install sandhost again");
  };
  return {{{"src/lib.rs", from_crate("examples/bubblewrap.rs")},
           {"Cargo.toml", from_crate("project/Cargo.toml.in")},
           {"sandhost.yaml", from_crate("project/sandhost.yaml.in")},
           {".gitignore", "/target/\n"}},
          {{"@BUILD@", "cargo build --release"},
           // A JSON string is also a TOML string.
           {"@CRATE@", nlohmann::json(crate).dump()},
           {"@GUIDE@", "rust-plugins.md"},
           {"@LIBRARY@", "target/release/libsandhost_" + name + ".so"},
           {"@SOURCE@", "src/lib.rs"},
           {"@STEM@", name}}};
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
  const std::string& language = arguments.language;
  auto [files, values] = language == "rust"
                             ? cargo_project(name)
                             : cmake_project(name, language.empty() || language == "c");
  files.emplace("README.md", kPluginReadme);
  values.insert({{"@NAME@", name}, {"\"bubblewrap\"", '"' + name + '"'}});
  for (const auto& [file, pattern] : files) {
    prepare_output_folder((folder / file).parent_path());
    if (!(std::ofstream(folder / file) << expand_template(pattern, values) << std::flush)) {
      fail("cannot write " + (folder / file).string());
    }
  }
  write_stdout("Wrote " + (folder / values.at("@SOURCE@")).string() + ". Next, in that folder:\n" +
               expand_template("  @BUILD@\n  sandhost plugin test @LIBRARY@\n", values));
  return 0;
}

}  // namespace sandhost::cli
