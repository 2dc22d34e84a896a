#include "files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sandhost/text.hpp>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <stdexcept>
#include <string_view>
#include <system_error>
#include <utility>

#include "console.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/portability.hpp"
#include "tree/atomic_file.hpp"
#include "tree/paths.hpp"

namespace sandhost::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxInputBytes = size_t{1} << 30;
constexpr size_t kMaxInputFiles = 10000;

struct DisplayFormat {
  const char* mime_type;
  const char* extension;
  bool is_base64;
};
// A display is saved in the first of these formats that it has.
constexpr std::array<DisplayFormat, 6> kDisplayFormats{{{"image/png", ".png", true},
                                                        {"image/jpeg", ".jpg", true},
                                                        {"image/gif", ".gif", true},
                                                        {"image/svg+xml", ".svg", false},
                                                        {"application/pdf", ".pdf", true},
                                                        {"text/html", ".html", false}}};

// Writes `path` under `folder`. The sandbox chose the path, so no symlink below `folder` is
// followed, and an existing file is replaced and not written through.
void save(const std::string& folder, const fs::path& path, std::string_view content,
          uint32_t mode = 0) {
  const std::string shown = fs::path(folder) / path;
  const std::string failure = "cannot save " + shown;
  // A host has checked the path already, but a server's word is not taken for that.
  if (!tree::is_plain_path(path.native())) {
    throw std::runtime_error(failure + ": the path leads outside " + folder);
  }
  Fd parent = open_folder(folder);
  for (const fs::path& part : path.parent_path()) {
    ::mkdirat(parent.get(), part.c_str(), 0777);
    parent = open_subfolder(parent.get(), part);
    if (!parent) fail(failure + " (symlinks are not followed)");
  }
  tree::AtomicFile file(parent.get(), path.filename(), failure,
                        tree::AtomicFile::Leftovers::avoided);
  file.write(content);
  if (mode != 0) file.set_mode(mode);
  file.commit();
  print_message("saved " + shown);
}

// Saves a display as display-N, with the next N after `number` that no file of the result has.
void save_display(const Display& display, const Result& result, const std::string& folder,
                  unsigned& number) {
  const auto* format = std::ranges::find_if(
      kDisplayFormats, [&](const DisplayFormat& each) { return display.contains(each.mime_type); });
  if (format == kDisplayFormats.end()) return;
  std::string name;
  while (name.empty() || std::ranges::count(result.files, name, &File::path) > 0) {
    name = "display-" + std::to_string(++number) + format->extension;
  }
  const std::string& data = display.at(format->mime_type);
  save(folder, name, format->is_base64 ? decode_base64(data) : data);
}

}  // namespace

InputFile open_input(const std::string& path) {
  Fd fd(path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!fd || ::fstat(fd.get(), &status) < 0) fail("cannot read " + path);
  return {std::move(fd), static_cast<size_t>(status.st_size)};
}

std::string read_input(const std::string& path, size_t limit) {
  const InputFile file = open_input(path);
  if (file.size <= limit) {
    std::string content = read_up_to(file.fd.get(), limit + 1, "cannot read " + path);
    if (content.size() <= limit) return content;
  }
  throw Error(ErrorCode::bad_request,
              path + " is too large: the limit is " + std::to_string(limit >> 20) + "MiB");
}

std::vector<File> read_inputs(const std::vector<std::string>& paths) {
  std::vector<File> files;
  size_t total = 0;
  const auto add = [&](const fs::path& source, const fs::path& name) {
    if (files.size() == kMaxInputFiles) {
      throw Error(ErrorCode::bad_request, "--input may name at most 10000 files; send an archive");
    }
    const std::string path = name.lexically_normal();
    if (std::ranges::count(files, path, &File::path) > 0) {
      throw Error(ErrorCode::bad_request, "two inputs would both be named " + path +
                                              "; put them in one folder, and give that");
    }
    files.push_back({.path = path,
                     .content = read_input(source, kMaxInputBytes - total),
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
        print_message("left out " + entry.path().string() + ": it is a symlink or a special file");
      }
    }
  }
  return files;
}

void prepare_output_folder(const std::string& folder) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  errno = failure.value();
  if (failure || ::access(folder.c_str(), W_OK) < 0) fail("cannot use the folder " + folder);
}

bool save_outputs(const Result& result, const std::string& folder) {
  bool all_saved = true;
  const auto attempt = [&](const auto& work) {
    try {
      work();
    } catch (const std::runtime_error& error) {
      print_message(error.what());
      all_saved = false;
    }
  };
  for (const File& file : result.files)
    attempt([&] { save(folder, file.path, file.content, file.mode); });
  unsigned number = 0;
  for (const Display& display : result.displays) {
    attempt([&] { save_display(display, result, folder, number); });
  }
  return all_saved;
}

}  // namespace sandhost::cli
