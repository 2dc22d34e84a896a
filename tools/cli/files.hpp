// --input and --output-dir.
#pragma once

#include <sandhost/result.hpp>

namespace sandhost::cli {

// Each file or folder, under its own last name.
std::vector<File> read_inputs(const std::vector<std::string>& paths);

// Makes the folder, so that a run is not wasted on one that cannot be written to.
void prepare_output_folder(const std::string& folder);
// Saves the files and pictures, and says where. Returns false if any could not be saved.
bool save_outputs(const Result& result, const std::string& folder);

}  // namespace sandhost::cli
