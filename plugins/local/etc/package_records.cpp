#include "local/etc/package_records.hpp"

#include <array>
#include <filesystem>

#include "common/confinement/client/programs.hpp"
#include "posix/files.hpp"
#include "posix/linux/files.hpp"
#include "posix/strings.hpp"
#include "text/base64.hpp"
#include "text/hex.hpp"

namespace sandhost::bundled::local {
namespace {

constexpr const char* kDpkgStatus = "/var/lib/dpkg/status";
constexpr const char* kUcfHashes = "/var/lib/ucf/hashfile";
constexpr const char* kPacmanPackages = "/var/lib/pacman/local";
constexpr const char* kApkPackages = "/lib/apk/db/installed";
constexpr size_t kMd5Digits = 32;
constexpr size_t kSha256Digits = 64;

// The databases run to megabytes, so their lines are not copied.
void for_each_line(std::string_view text, const auto& visit) {
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size() - 1);
    visit(text.substr(0, text[end] == '\n' ? end : end + 1));
    text.remove_prefix(end + 1);
  }
}

// The status file has the digests of configuration files, and NAME.md5sums has all the others.
void read_dpkg(const RecordReader& reader) {
  for_each_line(read_file(kDpkgStatus), [&](std::string_view line) {
    if (!line.starts_with(" /etc/")) return;
    for (const std::string& word : split(line, ' ')) reader.on_digest(word);
  });
  const std::string info = "/var/lib/dpkg/info/";
  for (const std::string& name : list_folder(info)) {
    std::filesystem::path path = info + name;
    if (name.ends_with(".md5sums")) {
      for_each_line(read_file(path),
                    [&](std::string_view line) { reader.on_digest(line.substr(0, kMd5Digits)); });
    } else if (name.ends_with(".list")) {
      for_each_line(read_file(path), reader.on_path);
    }
  }
}

// Debian's packages register with ucf the configuration files that their scripts generate.
void read_ucf(const RecordReader& reader) {
  for_each_line(read_file(kUcfHashes),
                [&](std::string_view line) { reader.on_digest(line.substr(0, kMd5Digits)); });
}

void read_rpm(const RecordReader& reader) {
  const std::string listing = confinement::output_of_system_program(
      {"rpm", "--query", "--all", "--queryformat", "[%{FILEDIGESTS} %{FILENAMES}\\n]"});
  for_each_line(listing, [&](std::string_view line) {
    const size_t space = line.find(' ');
    reader.on_digest(line.substr(0, space));
    reader.on_path(line.substr(space + 1));
  });
}

// Each package has a list of its paths, and a compressed mtree with their digests.
void read_pacman(const RecordReader& reader) {
  Strings unpack{"gzip", "-dc"};
  for (const std::string& name : list_folder(kPacmanPackages)) {
    const std::filesystem::path package = std::filesystem::path(kPacmanPackages) / name;
    if (contains(read_file(package / "files"), "\netc/")) unpack.push_back(package / "mtree");
  }
  for_each_line(confinement::output_of_system_program(unpack), [&](std::string_view line) {
    constexpr std::string_view kKey = " sha256digest=";
    if (!line.starts_with("./")) return;
    reader.on_path(line.substr(1, line.find(' ') - 1));
    if (const size_t key = line.find(kKey); key != std::string_view::npos)
      reader.on_digest(line.substr(key + kKey.size(), kSha256Digits));
  });
}

// `F:` names a folder, `R:` a file in it, and `Z:Q1` gives that file's SHA-1 in base64.
void read_apk(const RecordReader& reader) {
  std::string folder;
  for_each_line(read_file(kApkPackages), [&](std::string_view line) {
    if (line.starts_with("F:")) {
      folder = std::string("/").append(line.substr(2));
      reader.on_path(folder);
    } else if (line.starts_with("R:")) {
      reader.on_path((folder + "/").append(line.substr(2)));
    } else if (line.starts_with("Z:Q1")) {
      reader.on_digest(text::encode_hex(text::decode_base64(line.substr(4)).value_or("")));
    }
  });
}

constexpr auto kPackageManagers = std::to_array<PackageManager>({
    {kDpkgStatus, "md5sum", read_dpkg},
    {kUcfHashes, "md5sum", read_ucf},
    {"/var/lib/rpm/rpmdb.sqlite", "sha256sum", read_rpm},
    {"/var/lib/rpm/Packages", "sha256sum", read_rpm},
    {"/var/lib/rpm/Packages.db", "sha256sum", read_rpm},
    {kPacmanPackages, "sha256sum", read_pacman},
    {kApkPackages, "sha1sum", read_apk},
});

}  // namespace

std::span<const PackageManager> package_managers() {
  return kPackageManagers;
}

}  // namespace sandhost::bundled::local
