#include "store/store.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>
#include <boost/uuid/name_generator_sha1.hpp>
#include <boost/uuid/uuid_io.hpp>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <set>

#include "base/random.hpp"
#include "posix/error.hpp"
#include "store/store_files.hpp"
#include "tree/paths.hpp"

namespace sandhost::detail {
namespace {

constexpr std::string_view kStoreHeading = "sandhost session store ";

// A name may be long and hold any bytes, so its folder is named by a hash of it.
std::string folder_name_for(const std::string& name) {
  const boost::uuids::name_generator_sha1 generate(boost::uuids::uuid{});
  return boost::uuids::to_string(generate(name.data(), name.size()));
}

// A layer that several entries share is counted once.
uint64_t measure_usage(const std::string& client_folder) {
  uint64_t total = 0;
  std::set<ino_t> counted;
  for (const std::string& entry : names_in(client_folder)) {
    if (entry == "usage" || entry.starts_with('.')) continue;
    const std::string folder = tree::child_path(client_folder, entry);
    total += kDiskBlockBytes;
    for (const std::string& file : names_in(folder)) {
      struct stat status{};
      if (::lstat(tree::child_path(folder, file).c_str(), &status) == 0 &&
          counted.insert(status.st_ino).second)
        total += static_cast<uint64_t>(status.st_size);
    }
  }
  return total;
}

}  // namespace

Store::Store(std::string root) : path(std::move(root)), host_id(random_hex(16)) {}

bool Store::exists() const {
  struct stat status{};
  if (path.empty() || ::stat(path.c_str(), &status) < 0) return false;
  if (!S_ISDIR(status.st_mode)) {
    throw Error(
        ErrorCode::bad_store,
        fmt::format("the session store {} is not a folder; set sessions.store to one", path));
  }
  if (status.st_uid != ::geteuid()) {
    throw Error(ErrorCode::bad_store,
                fmt::format("the session store {} belongs to the user {}; run as that user, or set "
                            "sessions.store to a folder of your own",
                            path, status.st_uid));
  }
  // The format is written before the first client's folder is made.
  const bool has_clients = age_of(path + "/clients").has_value();
  const std::optional<std::string> heading = read_if_present(path + "/format");
  if (!heading && !has_clients) return false;
  const uint64_t format = heading ? number_after(*heading, kStoreHeading) : 0;
  check_store_format(format, "the session store " + path);
  if (format > 0) return true;
  throw Error(ErrorCode::bad_store,
              fmt::format("{}/format is damaged or missing; restore it, or set sessions.store to "
                          "another folder",
                          path));
}

void Store::prepare() {
  if (path.empty()) {
    throw Error(ErrorCode::bad_store,
                "there is no session store, because HOME is not set; set sessions.store");
  }
  const std::scoped_lock lock(mutex_);
  if (!exists()) {
    make_private_folders(path);
    // A folder that holds the user's other files keeps its mode, and only ours are private.
    if (names_in(path).empty()) check(::chmod(path.c_str(), 0700), path);
    replace_file(path + "/format", fmt::format("{}{}\n", kStoreHeading, kStoreFormat), Flush::yes);
    flush_to_disk(path);
  }
  const std::string lock_path = path + "/hosts/" + host_id;
  // A sweep may remove the file in the moment before it is locked.
  while (!host_lock_ || !host_lock_->is_at(lock_path)) {
    make_private_folders(path + "/hosts");
    host_lock_.emplace(lock_path).wait_for(LockFile::Lock::owner);
  }
}

bool Store::is_host_alive(const std::string& host) const {
  return host == host_id || has_owner(path + "/hosts/" + host);
}

void Store::sign_off() {
  const std::scoped_lock lock(mutex_);
  if (host_lock_) ::unlink((path + "/hosts/" + host_id).c_str());
  host_lock_.reset();
}

bool Store::has_signed_on() {
  const std::scoped_lock lock(mutex_);
  return host_lock_.has_value();
}

std::string Store::client_folder(const std::string& client) const {
  return path + "/clients/" + (client.empty() ? "owner" : folder_name_for(client));
}

std::string Store::durable_folder(const std::string& client, const std::string& name) const {
  return fmt::format("{}/{}{}", client_folder(client), kDurablePrefix, folder_name_for(name));
}

std::string Store::new_sleeper_folder(const std::string& client) const {
  return fmt::format("{}/{}{}.{}", client_folder(client), kSleeperPrefix, random_hex(16), host_id);
}

std::string Store::snapshot_folder(const std::string& client, const std::string& id) const {
  if (id.size() > 64 || id.find_first_not_of("0123456789abcdef.") != std::string::npos) return {};
  return fmt::format("{}/{}{}", client_folder(client), kSnapshotPrefix, id);
}

std::string Store::new_snapshot_id(bool is_durable) const {
  return is_durable ? random_hex(32) : random_hex(24) + "." + host_id;
}

std::string Store::scratch_folder(const std::string& folder) const {
  return fmt::format("{}/{}{}.{}", tree::parent_path(folder), kScratchPrefix, random_hex(16),
                     host_id);
}

// Only a durable entry is moved first. Any other is not read once its host has ended.
bool Store::remove(const std::string& folder) {
  std::string doomed = folder;
  if (host_of_entry(folder).empty()) {
    if (!age_of(folder)) return false;
    prepare();
    doomed = scratch_folder(folder);
    if (::rename(folder.c_str(), doomed.c_str()) < 0 && errno != ENOENT) fail(folder);
    flush_to_disk(tree::parent_path(folder));
  }
  std::error_code error;
  const auto removed = std::filesystem::remove_all(doomed, error);
  if (error && error != std::errc::no_such_file_or_directory)
    throw std::system_error(error, doomed);
  return removed > 0;
}

// The file holds an upper bound, which removals do not lower. The entries are measured only when
// that bound passes the limit, so a save does not cost more as they grow in number.
bool Store::add_usage(const std::string& folder, uint64_t bytes, uint64_t limit) {
  const std::string client_folder = tree::parent_path(folder);
  LockFile file(client_folder + "/usage");
  file.wait_for(LockFile::Lock::owner);
  const uint64_t recorded = to_number(file.read());
  uint64_t usage = recorded + bytes;
  if (recorded == 0 || usage > limit) usage = measure_usage(client_folder);
  file.write(fmt::format("{:<20}\n", usage));
  return usage <= limit;
}

bool has_kind(const std::string& folder, std::string_view prefix) {
  return tree::last_name(folder).starts_with(prefix);
}

std::string host_of_entry(const std::string& folder) {
  const std::string name = tree::last_name(folder);
  const size_t dot = name.rfind('.');
  return dot == std::string::npos ? "" : name.substr(dot + 1);
}

}  // namespace sandhost::detail
