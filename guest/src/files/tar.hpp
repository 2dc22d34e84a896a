// Reads and writes the POSIX (pax) tar format, in which workspaces are saved. libarchive would not
// fit in the guest.
//
// An archive is preamble(), then header(), content and padding() for each member, then trailer().
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace sandhost::guest::tar {

// Headers and content are padded to a multiple of this size.
inline constexpr size_t kBlock = 512;

// These are the values of Member::type.
inline constexpr char kFile = '0';
inline constexpr char kHardLink = '1';
inline constexpr char kSymlink = '2';
inline constexpr char kFolder = '5';
inline constexpr char kFifo = '6';

// Describes one entry of an archive.
struct Member {
  std::string path;
  char type = kFile;
  uint32_t mode = 0;
  uint64_t size = 0;
  // The time of the last change, in seconds since the epoch.
  uint64_t modified = 0;
  // The target of a symlink or a hard link.
  std::string link;
};

// Returns the start of an archive: a global header, which other tars ignore, that gives the version
// of sandhost's format.
std::string preamble();
// Returns the header for `member`, after an extended header if a path or the size needs one.
std::string header(const Member& member);
// Returns the zeros that follow `size` bytes of content.
std::string padding(uint64_t size);
// Returns the end of an archive.
std::string trailer();

// Receives the members of an archive. Each gets one begin(), any number of content(), and one
// finish(). The arguments are valid only during the call.
class MemberVisitor {
 public:
  virtual ~MemberVisitor() = default;
  virtual void begin(const Member& member) = 0;
  virtual void content(std::string_view bytes) = 0;
  virtual void finish() = 0;
};

// Parses a pax, ustar or GNU archive that arrives in pieces of any size. The methods throw JobError
// with ErrorCode::bad_archive.
class StreamParser {
 public:
  // `visitor` must outlive the parser.
  explicit StreamParser(MemberVisitor& visitor) : visitor_(&visitor) {}

  // Parses the next piece of the archive, and calls the visitor for what it holds.
  void feed(std::string_view bytes);
  // Throws unless the archive's trailer has been seen.
  void expect_end() const;

 private:
  void begin_member();
  void finish_member();
  void read_pax_records();

  MemberVisitor* visitor_;
  std::string block_;
  Member member_;
  uint64_t content_left_ = 0;
  size_t padding_left_ = 0;
  bool ended_ = false;
  // An extended header is a member that describes the next member. These hold its content, and the
  // fields that it overrides.
  std::string extension_;
  std::optional<std::string> next_path_;
  std::optional<std::string> next_link_;
  std::optional<uint64_t> next_size_;
};

}  // namespace sandhost::guest::tar
