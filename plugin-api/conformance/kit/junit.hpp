// The JUnit XML report of `sandhost plugin test`.
#pragma once

#include <filesystem>
#include <vector>

#include "kit/case_result.hpp"

namespace sandhost::testing {

// Replaces the file at `path`, making its folder if need be. Throws std::system_error.
void write_junit(const std::filesystem::path& path, const std::vector<CaseResult>& results);

}  // namespace sandhost::testing
