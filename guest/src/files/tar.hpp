// The POSIX (pax) tar format, in which workspaces are saved.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace sandhost::guest::tar {

inline constexpr size_t kBlock = 512;

inline constexpr char kFile = '0';
inline constexpr char kHardLink = '1';
inline constexpr char kSymlink = '2';
inline constexpr char kFolder = '5';
inline constexpr char kFifo = '6';

struct Member {
  std::string path;
  char type = kFile;
  uint32_t mode = 0;
  uint64_t size = 0;
  uint64_t modified = 0;
  std::string link;
};

// Names the format's version, in a header that other tars ignore.
std::string preamble();
std::string header(const Member& member);
std::string padding(uint64_t size);
std::string trailer();

class Visitor {
 public:
  virtual ~Visitor() = default;
  virtual void begin(const Member& member) = 0;
  virtual void content(std::string_view bytes) = 0;
  virtual void finish() = 0;
};

// Takes an archive in pieces of any size. It also reads ustar and GNU archives.
class Reader {
 public:
  explicit Reader(Visitor& visitor) : visitor_(&visitor) {}
  void feed(std::string_view bytes);
  // Throws if the archive stopped short.
  void expect_end() const;

 private:
  void begin_member();
  void finish_member();
  void read_pax_records();

  Visitor* visitor_;
  std::string block_;
  Member member_;
  uint64_t content_left_ = 0;
  size_t padding_left_ = 0;
  bool ended_ = false;
  // The content of a member that describes the next one, and what it said.
  std::string extension_;
  std::optional<std::string> next_path_;
  std::optional<std::string> next_link_;
  std::optional<uint64_t> next_size_;
};

}  // namespace sandhost::guest::tar
