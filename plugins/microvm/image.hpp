#pragma once

#include "common/os.hpp"

namespace sandhost::bundled::microvm {

// One that `sandhost image` has made. Its files stay open, so it may be removed meanwhile.
struct Image {
  // Throws Error, with the command that would make it.
  Image(const std::string& cache, const std::string& name);
  static std::string usual_cache();

  // Of its content.
  std::string id;
  // Changes if a file is changed in place.
  std::string stamp;
  std::string summary;
  Strings environment;
  Fd kernel;
  Fd initramfs;
  Fd root;
};

std::string content_of(const Fd& file);
std::string stamp_of(const Fd& file);

}  // namespace sandhost::bundled::microvm
