// Opens a VM image that `sandhost image build` has made.
#pragma once

#include <string>

#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::microvm {

// An image's manifest and files. The files stay open, so the image may be removed while it is used.
struct VmImage {
  // Opens the image `name` in the folder `cache`. If it is missing or damaged, the plugin::Error
  // that is thrown gives the command that would make it.
  VmImage(const std::string& cache, const std::string& name);

  // Returns the cache folder of a config that names none.
  static std::string default_cache();

  // The id is a digest of the image's content when it was built.
  std::string id;
  // The stamp changes if one of the files is changed in place.
  std::string stamp;
  std::string summary;
  // The architecture is "amd64" or "arm64".
  std::string architecture;
  Strings environment;
  Fd kernel;
  Fd initramfs;
  Fd root;
};

// Returns the whole content of an open file, without moving its offset. Throws std::system_error.
std::string content_of(const Fd& file);

// Returns text that holds an open file's size and modification time.
std::string stamp_of(const Fd& file);

}  // namespace sandhost::bundled::microvm
