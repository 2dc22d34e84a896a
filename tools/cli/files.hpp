// Reads the files that go into a sandbox, and saves those that come out of it.
#pragma once

#include <sandhost/action.hpp>
#include <sandhost/result.hpp>

#include <cstddef>
#include <string>
#include <vector>

#include "posix/fd.hpp"

namespace sandhost::cli {

// A file that the user named, open for reading.
struct InputFile {
  Fd fd;
  // The size in bytes, which is zero for a pipe or a terminal.
  size_t size;
};

// Opens `path`, or standard input for "-". Throws std::system_error.
InputFile open_input(const std::string& path);

// Returns the content of `path`, or of standard input for "-". Throws if it cannot be read or is
// longer than `limit` bytes.
std::string read_input(const std::string& path, size_t limit);

// Reads the files and folders that --input names. Each keeps the last part of its path as its name
// in the sandbox. Symlinks and special files within a folder are left out, with a message. Throws.
std::vector<File> read_inputs(const std::vector<std::string>& paths);

// Makes the folder and checks that it is writable, so that a run is not wasted. Throws.
void prepare_output_folder(const std::string& folder);

// Saves the result's files and pictures under `folder`, and prints where. Returns false if any
// could not be saved.
bool save_outputs(const Result& result, const std::string& folder);

}  // namespace sandhost::cli
