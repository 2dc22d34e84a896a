// The file that describes one save. docs/session-store.md has its format.
#pragma once

#include <sandhost/result.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/strings.hpp"

namespace sandhost::detail {

inline constexpr uint64_t kStoreFormat = 1;

// What the caller chose for a session, and what every wake therefore asks for again.
struct SessionSettings {
  std::string language;
  std::string backend;
  // Whether the config chose the backend, because the caller named none.
  bool is_routed = false;
  Limits limits;
  Dictionary env;
  Dictionary labels;
  // Without an image, the session has its backend's own.
  std::optional<std::string> image;

  bool operator==(const SessionSettings&) const = default;
};

// A file that holds one layer of an area. It never changes, so saves share it by hard links.
struct Layer {
  std::string area;
  std::string file;
  uint64_t bytes = 0;
  uint64_t checksum = 0;

  bool operator==(const Layer&) const = default;
};

// All that a save says about its session, apart from the files and the variables.
struct SessionRecord {
  std::string client;
  std::string name;
  std::string opening;
  SessionSettings settings;
  // The backend, the working folder and the disk limit of the session's last sandbox.
  std::string last_backend;
  std::string workspace;
  uint64_t disk_limit = 0;
  // Whether the workspace is a copy of a caller's folder.
  bool has_folder = false;
  // Whether the next wake must reseed the random generators, because the session is a new fork.
  bool reseeds = false;
  Duration retention{};
  // The warnings for whoever wakes the session.
  Strings notes;

  bool operator==(const SessionRecord&) const = default;
};

struct Manifest {
  // Returns the sum of the layers' sizes.
  uint64_t bytes() const;

  SessionRecord session;
  // The time of the save, in milliseconds since 1970.
  int64_t saved_ms = 0;
  // The layers of each area are in order, with the oldest first.
  std::vector<Layer> layers;
};

std::string encode_manifest(const Manifest& manifest);
// Throws the result of damaged_save(), or an Error that says to upgrade. `path` is for the message.
Manifest decode_manifest(std::string_view text, const std::string& path);

// Returns the error for the file of a save at `path`. `why` says what is wrong with it.
Error damaged_save(const std::string& path, std::string_view why);
// Throws Error if `format` is from a later release. `path` is for the message.
void check_store_format(uint64_t format, const std::string& path);

}  // namespace sandhost::detail
