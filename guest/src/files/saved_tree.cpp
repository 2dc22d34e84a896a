#include "files/saved_tree.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "posix/error.hpp"
#include "posix/files.hpp"
#include "protocol/saved_areas.hpp"
#include "tree/paths.hpp"

namespace sandhost::guest {
namespace {

using RecordType = tree::Record::Type;

// Opening a file takes about as long as reading this many bytes of one.
constexpr uint64_t kWorkPerFile = 8192;

// The guest makes these files in the temporary folder of each sandbox.
bool is_guests_own_file(std::string_view name) {
  return name.starts_with(".sandhost-stdin-") || name.starts_with(".sandhost-python/") ||
         name.starts_with(".sandhost-excludes-") || name == ".sandhost-egress/authorities.pem" ||
         name == ".sandhost-egress/proxy.js";
}

}  // namespace

void SavedTree::mark_saved() {
  log_.take();
  for (const auto& [name, state] : tracker.index().states()) {
    if (state.kind == tree::FileKind::file && state.links > 1) linked_[name] = state.inode;
  }
  needs_whole_layer_ = false;
}

// Python renews its own cache of bytecode.
void SavedTree::append_overwritten(std::string& out) {
  tree::Record{.type = RecordType::area, .data = area}.append_to(out);
  for (const auto& [name, saved] : log_.peek()) {
    if (saved.exists() && !contains(name, "__pycache__/"))
      tree::Record{RecordType::removal, name}.append_to(out);
  }
}

void SavedTree::take_receipt(protocol::SaveReceipt receipt) {
  using enum protocol::SaveReceipt;
  if (receipt == held) return;
  if (receipt != stored) due_.merge(sent_);
  needs_whole_layer_ |= receipt == none || (receipt == discarded && has_sent_whole_layer_);
  has_sent_whole_layer_ = false;
  sent_.clear();
}

// All the names of a file are sent together, so that a `hard_link` has its target in its own layer.
uint64_t SavedTree::plan_layer() {
  const tree::FileIndex& index = tracker.index();
  due_.merge(postponed_);
  postponed_.clear();
  std::set<uint64_t> inodes;
  for (tree::Change& change : log_.take()) {
    if (change.before.kind == tree::FileKind::file) inodes.insert(change.before.inode);
    due_.insert(due_.end(), std::move(change.path));
  }
  for (const auto& [name, inode] : linked_) {
    if (index.at(name).inode == inode) continue;
    inodes.insert(inode);
    due_.insert(name);
  }
  if (needs_whole_layer_) {
    for (const auto& entry : index.states()) due_.insert(due_.end(), entry.first);
  }
  uint64_t work = 0;
  for (const std::string& name : due_) {
    const tree::FileState state = index.at(name);
    if (state.kind == tree::FileKind::file && state.links > 1) inodes.insert(state.inode);
    work += state.size + kWorkPerFile;
  }
  for (const uint64_t inode : inodes) {
    for (std::string& name : index.names_of(inode)) due_.insert(std::move(name));
  }
  has_begun_layer_ = false;
  first_names_.clear();
  file_.reset();
  cursor_.reset();
  return work;
}

bool SavedTree::append_next(std::string& out) {
  if (needs_whole_layer_) append_area(out);
  if (file_) {
    append_content(out);
    return true;
  }
  if (due_.empty()) {
    cursor_.reset();
    content_ = std::string();
    return false;
  }
  const std::string& name = *sent_.insert(due_.extract(due_.begin())).position;
  if (area == protocol::kWorkspaceArea || !is_guests_own_file(name)) append_entry(name, out);
  return true;
}

void SavedTree::append_area(std::string& out) {
  uint64_t bytes = tracker.index().total_bytes();
  for (const auto& entry : tracker.index().states())
    bytes += entry.first.size() + (2 * tree::Record::kHeaderBytes);
  const uint16_t mode = needs_whole_layer_ ? protocol::kWholeLayer : 0;
  tree::Record{.type = RecordType::area, .mode = mode, .number = bytes, .data = area}.append_to(
      out);
  has_sent_whole_layer_ |= std::exchange(needs_whole_layer_, false);
  has_begun_layer_ = true;
}

void SavedTree::append(const tree::Record& record, std::string& out) {
  if (!has_begun_layer_) append_area(out);
  record.append_to(out);
}

// The kind of each path comes from the index, so that the layers always make a valid tree.
void SavedTree::append_entry(const std::string& name, std::string& out) {
  const tree::FileState state = tracker.index().at(name);
  left_out_.erase(name);
  linked_.erase(name);
  if (state.kind == tree::FileKind::file && state.links > 1) linked_[name] = state.inode;
  switch (state.kind) {
    case tree::FileKind::file: return append_file(name, state, out);
    case tree::FileKind::folder:
      if (state.obstacle != tree::Obstacle::none) left_out_[name] = describe(state.obstacle);
      return append({RecordType::folder, name, state.mode}, out);
    case tree::FileKind::symlink: {
      const std::string target =
          read_link(cursor_.open(tree::parent_path(name)), tree::last_name(name));
      if (state.hash != tree::Hasher::of(target)) postponed_.insert(name);
      if (target.empty()) return;
      return append({.type = RecordType::symlink, .path = name, .data = target}, out);
    }
    case tree::FileKind::other: left_out_[name] = "it is a socket, a FIFO or a device"; break;
    case tree::FileKind::none: break;
  }
  append({RecordType::removal, name}, out);
}

void SavedTree::append_file(const std::string& name, const tree::FileState& known,
                            std::string& out) {
  if (const auto first = first_names_.find(known.inode); first != first_names_.end())
    return append({.type = RecordType::hard_link, .path = name, .data = first->second}, out);

  const int parent = cursor_.open(tree::parent_path(name));
  struct stat status{};
  file_ = parent < 0 ? Fd() : tree::open_regular_file(parent, tree::last_name(name), status);
  if (!file_) {
    if (errno == EACCES || errno == EPERM) {
      left_out_[name] = describe(tree::Obstacle::unreadable);
    } else if (!tree::means_missing(errno) && errno != EINVAL) {
      fail(name);
    }
    postponed_.insert(name);
    return;
  }
  // A file that the config mounts is not the session's, and may be a secret.
  if (tree::is_read_only_mount(file_.get(), tracker.top())) return file_.reset();
  // A file that has changed since the refresh is sent as it is now, and again the next time.
  const tree::FileState state = tree::FileState::of(status);
  if (!state.has_stamp_of(known)) postponed_.insert(name);
  if (state.links > 1) first_names_[state.inode] = name;
  offset_ = 0;
  size_ = state.size;
  may_have_holes_ = static_cast<uint64_t>(status.st_blocks) * 512 < size_;
  append({RecordType::file, name, state.mode, 0, state.modified_ns}, out);
}

void SavedTree::append_content(std::string& out) {
  if (may_have_holes_) {
    const off_t found = ::lseek(file_.get(), static_cast<off_t>(offset_), SEEK_DATA);
    if (found >= 0 || errno == ENXIO)
      offset_ = found < 0 ? size_ : std::min<uint64_t>(found, size_);
  }
  uint64_t wanted = std::min<uint64_t>(size_ - offset_, tree::kMaxDataBytes);
  if (may_have_holes_ && wanted > 0) {
    const off_t hole = ::lseek(file_.get(), static_cast<off_t>(offset_), SEEK_HOLE);
    if (std::cmp_greater(hole, offset_)) wanted = std::min(wanted, hole - offset_);
  }
  if (content_.size() < wanted) content_.resize(wanted);
  const auto count = static_cast<size_t>(
      check(::pread(file_.get(), content_.data(), wanted, static_cast<off_t>(offset_)), path));
  tree::Record{.type = RecordType::data, .number = offset_, .data = {content_.data(), count}}
      .append_to(out);
  offset_ += count;
  if (count == 0 || offset_ >= size_) file_.reset();
}

}  // namespace sandhost::guest
