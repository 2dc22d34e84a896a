#include "microvm/image.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sandhost/plugin.hpp>

#include <filesystem>
#include <utility>

#include "common/json.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/process.hpp"

namespace sandhost::bundled::microvm {
namespace {

constexpr int kImageFormat = 1;

struct stat status_of(const Fd& file) {
  struct stat status{};
  ::fstat(file.get(), &status);
  return status;
}

}  // namespace

std::string content_of(const Fd& file) {
  std::string content(status_of(file).st_size, '\0');
  content.resize(check(::pread(file.get(), content.data(), content.size(), 0), "read"));
  return content;
}

std::string stamp_of(const Fd& file) {
  const struct stat status = status_of(file);
  return std::to_string(status.st_size) + "@" + std::to_string(status.st_mtim.tv_sec) + "." +
         std::to_string(status.st_mtim.tv_nsec) + " ";
}

std::string VmImage::default_cache() {
  const std::string named = get_env("XDG_CACHE_HOME");
  return (named.starts_with('/') ? named : get_env("HOME") + "/.cache") + "/sandhost";
}

VmImage::VmImage(const std::string& cache, const std::string& name) {
  const std::string command = "`sandhost image build" +
                              (name == "default" ? "" : " --name " + name) +
                              (cache == default_cache() ? "" : " --cache " + cache) + "`";
  const auto refuse = [](const std::string& why) {
    throw plugin::Error(SANDHOST_MISCONFIGURED, why);
  };
  if (name.find_first_of("/:") != std::string::npos) {
    refuse("`image` is a name from `sandhost image list`; to use the container image " + name +
           ", save it and run `sandhost image build --from FILE`");
  }
  std::error_code missing;
  const std::string folder = std::filesystem::canonical(cache + "/names/" + name, missing);
  if (missing) refuse("there is no image '" + name + "' in " + cache + "; make it with " + command);

  const Json manifest = parse_json(read_file(folder + "/image.json"));
  if (at(manifest, "format") > kImageFormat)
    refuse("the image '" + name + "' is from a newer sandhost; upgrade this one");
  for (const auto& [file, opened] :
       {std::pair{"kernel", &kernel}, {"initramfs", &initramfs}, {"root.squashfs", &root}}) {
    opened->reset(::open((folder + "/" + file).c_str(), O_RDONLY | O_CLOEXEC));
    if (!*opened ||
        at(manifest, std::string("files/") + file + "/size") != status_of(*opened).st_size) {
      refuse(std::string("the ")
                 .append(file)
                 .append(" of the image '")
                 .append(name)
                 .append("' is missing or damaged; make it again with ")
                 .append(command));
    }
    stamp += stamp_of(*opened);
  }
  id = std::filesystem::path(folder).filename();
  summary = text_at(manifest, "summary");
  architecture = manifest.contains("architecture") ? text_at(manifest, "architecture") : "amd64";
  if (architecture != "amd64" && architecture != "arm64") {
    refuse("the image '" + name + "' is for the CPU architecture '" + architecture +
           "', and microVMs are for amd64 and arm64; make it again with " + command);
  }
  environment = manifest.value("environment", Strings());
}

}  // namespace sandhost::bundled::microvm
