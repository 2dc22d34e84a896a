// The JSON forms that only the C API needs. <sandhost/text.hpp> declares the public ones.
#pragma once

#include <sandhost/folder.hpp>
#include <sandhost/host.hpp>

#include <string>
#include <string_view>
#include <vector>

namespace sandhost::detail {

// Takes one JSON object, and throws Error if a key or a value is not valid.
HostOptions parse_host_options(std::string_view json);

// Each writer returns one line of JSON.
std::string names_to_json(const std::vector<std::string>& names);
std::string sweeps_to_json(const std::vector<Sweep>& sweeps);
std::string reports_to_json(const std::vector<BackendReport>& reports);
std::string sync_report_to_json(const SyncReport& report);

}  // namespace sandhost::detail
