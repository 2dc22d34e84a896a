#include "files/tree_steps.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <string_view>

#include "base/error.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/portability.hpp"
#include "tree/file_state.hpp"
#include "tree/paths.hpp"

namespace sandhost::guest {

bool TreeRemover::step() {
  if (!walker_) {
    const int parent = cursor_.open("");
    if (::unlinkat(parent, name_.c_str(), 0) == 0) return false;
    if (errno != EISDIR) fail(subject_);
    walker_.emplace(Fd(check(open_subfolder(parent, name_).release(), subject_)), true);
    folders_.push_back(name_);
  } else if (const WalkEntry* entry = walker_->next()) {
    if (S_ISDIR(entry->status.st_mode)) {
      folders_.push_back(tree::child_path(name_, entry->path));
    } else if (::unlinkat(entry->folder, entry->name.c_str(), 0) < 0 && errno != ENOENT) {
      fail(subject_);
    }
  } else {
    const int parent = check(cursor_.open(tree::parent_path(folders_.back())), subject_);
    check(::unlinkat(parent, tree::last_name(folders_.back()).c_str(), AT_REMOVEDIR), subject_);
    folders_.pop_back();
  }
  return !folders_.empty();
}

TreeCopier::TreeCopier(int folder, std::string name, int new_folder, std::string new_name,
                       std::string subject, std::function<void(uint64_t)> reserve)
    : top_{.name = std::move(name), .folder = folder},
      new_name_(std::move(new_name)),
      subject_(std::move(subject)),
      reserve_(std::move(reserve)),
      cursor_(new_folder) {}

bool TreeCopier::step() {
  if (!std::exchange(has_begun_, true)) {
    check(::fstatat(top_.folder, top_.name.c_str(), &top_.status, AT_SYMLINK_NOFOLLOW), subject_);
    if (S_ISDIR(top_.status.st_mode))
      walker_.emplace(Fd(check(open_subfolder(top_.folder, top_.name).release(), subject_)));
    copy(top_, new_name_);
  } else if (from_) {
    std::array<char, 65536> piece;
    const ssize_t count = check(::read(from_.get(), piece.data(), piece.size()), subject_);
    write_all(to_.get(), {piece.data(), static_cast<size_t>(count)}, subject_);
    if (count > 0) return true;
    copy_attributes(to_.get(), file_status_);
    from_.reset();
  } else if (const WalkEntry* entry = walker_ ? walker_->next() : nullptr) {
    copy(*entry, tree::child_path(new_name_, entry->path));
  } else if (!folders_.empty()) {
    copy_attributes(cursor_.open(folders_.back().first), folders_.back().second);
    folders_.pop_back();
  } else {
    return false;
  }
  return true;
}

void TreeCopier::copy(const WalkEntry& entry, const std::string& new_path) {
  const int parent = check(cursor_.open(tree::parent_path(new_path)), subject_);
  const std::string name = tree::last_name(new_path);
  const mode_t mode = entry.status.st_mode;
  if (entry.skip_reason || !(S_ISDIR(mode) || S_ISLNK(mode) || S_ISREG(mode))) {
    throw JobError(ErrorCode::io_error,
                   subject_ + ": " + in_quotes(entry.name) +
                       " cannot be copied to another mount: " +
                       (entry.skip_reason ? entry.skip_reason : "it is not a regular file"));
  }
  if (S_ISDIR(mode)) {
    check(::mkdirat(parent, name.c_str(), 0700), subject_);
    folders_.emplace_back(new_path, entry.status);
  } else if (S_ISLNK(mode)) {
    check(::symlinkat(read_link(entry.folder, entry.name).c_str(), parent, name.c_str()), subject_);
  } else {
    from_ = Fd(
        check(tree::open_regular_file(entry.folder, entry.name, file_status_).release(), subject_));
    reserve_(static_cast<uint64_t>(file_status_.st_size));
    to_ = Fd(check(::openat(parent, name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
                   subject_));
  }
}

void TreeCopier::copy_attributes(int file, const struct stat& status) const {
  const std::array<timespec, 2> times{status.st_atim, status.st_mtim};
  check(::fchmod(file, status.st_mode & 0777), subject_);
  check(::futimens(file, times.data()), subject_);
}

}  // namespace sandhost::guest
