#include "jobs/change_listing.hpp"

#include <algorithm>
#include <string>

#include "protocol/codec.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {

bool ChangeListing::refresh(JobChannel& channel) {
  if (!refresh_) refresh_.emplace(std::vector{&folders_.workspace()});
  if (!refresh_->advance(channel)) return false;
  refresh_.reset();
  return true;
}

bool ChangeListing::begin(JobChannel& channel) {
  if (!refresh(channel)) return false;
  log_.emplace(folders_.workspace().index());
  return true;
}

bool ChangeListing::send_some(JobChannel& channel) {
  if (!changes_) {
    if (!refresh(channel)) return false;
    changes_ = log_ ? log_->take() : std::vector<tree::Change>();
  }
  while (position_ < changes_->size() && channel.has_room()) {
    report((*changes_)[position_++], channel);
  }
  return position_ == changes_->size();
}

void ChangeListing::report(const tree::Change& change, JobChannel& channel) {
  const auto& [path, before, after] = change;
  const bool is_written = after.kind == tree::FileKind::file;
  const bool is_deleted = before.exists() && !before.is_folder() && after.kind != before.kind;
  const std::string rooted = "/" + path;
  const auto is_above = [&](const std::string& name) {
    return rooted.find("/" + name + "/") != std::string::npos;
  };
  if (!(is_written || is_deleted) || std::ranges::any_of(folders_.tool_folders, is_above)) return;
  if (++count_ > protocol::kMaxReturnedFiles) {
    if (count_ == protocol::kMaxReturnedFiles + 1) {
      channel.warn("only the first " + std::to_string(protocol::kMaxReturnedFiles) +
                   " changed files are listed");
    }
  } else if (is_written) {
    channel.send(Type::entry, protocol::encode(protocol::FileEntry{
                                  .path = path,
                                  .size = after.size,
                                  .mode = after.mode,
                                  .modified = after.modified_ns / 1'000'000'000}));
  } else {
    channel.send(Type::deleted, path);
  }
}

}  // namespace sandhost::guest
