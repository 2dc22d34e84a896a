#include "files.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <sandhost/fd.hpp>
#include <sandhost/text.hpp>

#include <algorithm>
#include <array>
#include <filesystem>
#include <random>

#include "console.hpp"

namespace sandhost::cli {
namespace {

namespace fs = std::filesystem;
using plugin::Fd;

constexpr size_t kMaxInputBytes = size_t{1} << 30;
constexpr size_t kMaxInputFiles = 10000;

struct Format {
  const char* mime_type;
  const char* extension;
  bool is_base64;
};
// A display is saved in the first of these that it has.
constexpr std::array<Format, 6> kFormats{{{"image/png", ".png", true},
                                          {"image/jpeg", ".jpg", true},
                                          {"image/gif", ".gif", true},
                                          {"image/svg+xml", ".svg", false},
                                          {"application/pdf", ".pdf", true},
                                          {"text/html", ".html", false}}};

// Follows no symlink below `folder`, and replaces rather than writes through what is there.
void save(const std::string& folder, const fs::path& path, std::string_view content) {
  const std::string shown = fs::path(folder) / path;
  Fd parent(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  for (const fs::path& part : path.parent_path()) {
    ::mkdirat(parent.get(), part.c_str(), 0777);
    parent =
        Fd(::openat(parent.get(), part.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!parent) fail_on("save " + shown + " (symlinks are not followed)");
  }
  // The earlier file stays until the new one is whole, in case the disk fills up.
  const std::string draft = ".sandhost-" + std::to_string(std::random_device()()) + ".part";
  Fd file(::openat(parent.get(), draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) fail_on("save " + shown);
  if (!write_all(file.get(), content) || ::close(file.release()) < 0 ||
      ::renameat(parent.get(), draft.c_str(), parent.get(), path.filename().c_str()) < 0) {
    const int failure = errno;
    ::unlinkat(parent.get(), draft.c_str(), 0);
    errno = failure;
    fail_on("save " + shown);
  }
  say("saved " + shown);
}

void save_display(const Display& display, const Result& result, const std::string& folder,
                  unsigned& number) {
  const auto* format = std::ranges::find_if(
      kFormats, [&](const Format& each) { return display.contains(each.mime_type); });
  if (format == kFormats.end()) return;
  std::string name;
  while (name.empty() || std::ranges::count(result.files, name, &File::path) > 0) {
    name = "display-" + std::to_string(++number) + format->extension;
  }
  const std::string& data = display.at(format->mime_type);
  save(folder, name, format->is_base64 ? decode_base64(data) : data);
}

}  // namespace

std::vector<File> read_inputs(const std::vector<std::string>& paths) {
  std::vector<File> files;
  size_t total = 0;
  const auto add = [&](const fs::path& source, const fs::path& name) {
    if (files.size() == kMaxInputFiles) {
      throw Error("BadRequest", "--input may name at most 10000 files; send an archive");
    }
    const std::string path = name.lexically_normal();
    if (std::ranges::count(files, path, &File::path) > 0) {
      throw Error("BadRequest", "two inputs would both be named " + path +
                                    "; put them in one folder, and give that");
    }
    files.push_back({.path = path,
                     .content = read_file(source, kMaxInputBytes - total),
                     .mode = ::access(source.c_str(), X_OK) == 0 ? 0755U : 0U});
    total += files.back().content.size();
  };
  for (const std::string& given : paths) {
    fs::path path = fs::path(given).lexically_normal();
    if (!path.has_filename()) path = path.parent_path();
    const fs::path name =
        path.filename() == ".." ? fs::canonical(path).filename() : path.filename();
    if (!fs::is_directory(path)) {
      add(given, name);
      continue;
    }
    for (const auto& entry : fs::recursive_directory_iterator(path)) {
      if (entry.is_regular_file() && !entry.is_symlink()) {
        add(entry.path(), name / entry.path().lexically_relative(path));
      } else if (entry.is_symlink() || !entry.is_directory()) {
        say("left out " + entry.path().string() + ": it is a symlink or a special file");
      }
    }
  }
  return files;
}

void prepare_output_folder(const std::string& folder) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  errno = failure.value();
  if (failure || ::access(folder.c_str(), W_OK) < 0) fail_on("use the folder " + folder);
}

bool save_outputs(const Result& result, const std::string& folder) {
  bool all_saved = true;
  const auto attempt = [&](const auto& work) {
    try {
      work();
    } catch (const Error& error) {
      say(error.what());
      all_saved = false;
    }
  };
  for (const File& file : result.files) attempt([&] { save(folder, file.path, file.content); });
  unsigned number = 0;
  for (const Display& display : result.displays) {
    attempt([&] { save_display(display, result, folder, number); });
  }
  return all_saved;
}

}  // namespace sandhost::cli
