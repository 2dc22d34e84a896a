// Gathers all that a user has written for one host: the config's file, the files that it includes,
// and the settings that the caller gave.
#pragma once

#include <sandhost/host.hpp>

#include <string>

#include "document/document.hpp"
#include "document/faults.hpp"

namespace sandhost::detail {

// The sources of a config, merged and checked against its schema.
struct ConfigSources {
  // Reads the sources that `options` names. This blocks, so it must not run on the loop. A bad
  // value is discarded, with a fault. Throws a BadConfig Error, with every fault so far, if some
  // source cannot be read at all, since the rest would then be misjudged.
  static ConfigSources read(const HostOptions& options, Faults& faults);

  Node root;
  // The same values as JSON.
  std::string json;
  std::string default_backend;
  // Whether the caller chose that backend for the whole host, in place of the routes.
  bool is_backend_forced = false;
  // Maps a plugin's name to the caller's default options for it.
  Node default_options;
};

}  // namespace sandhost::detail
