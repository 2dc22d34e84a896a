#include "files/tar.hpp"

#include <algorithm>
#include <utility>

#include <sandhost/error_code.hpp>

#include "base/error.hpp"
#include "posix/strings.hpp"

namespace sandhost::guest::tar {
namespace {

// The position of a field in a header block.
struct HeaderField {
  size_t offset;
  size_t length;
};
constexpr HeaderField kName{0, 100};
constexpr HeaderField kMode{100, 8};
constexpr HeaderField kOwner{108, 8};
constexpr HeaderField kGroup{116, 8};
constexpr HeaderField kSize{124, 12};
constexpr HeaderField kModified{136, 12};
constexpr HeaderField kChecksum{148, 8};
constexpr HeaderField kLink{157, 100};
constexpr HeaderField kMagic{257, 8};
constexpr HeaderField kPrefix{345, 155};
constexpr size_t kTypeOffset = 156;
constexpr std::string_view kUstar{"ustar\00000", 8};
constexpr uint64_t kLargestOctal = 077777777777;

constexpr char kPax = 'x';
constexpr char kPaxGlobal = 'g';
constexpr char kGnuName = 'L';
constexpr char kGnuLink = 'K';
constexpr size_t kMaxExtensionBytes = size_t{1} << 20;

constexpr std::string_view kFormatComment = "sandhost-workspace ";
constexpr uint64_t kFormatVersion = 1;

[[noreturn]] void throw_bad_archive(const std::string& why) {
  throw JobError(ErrorCode::bad_archive, "cannot restore the workspace: " + why);
}

bool is_extension(char type) {
  return type == kPax || type == kPaxGlobal || type == kGnuName || type == kGnuLink;
}

void put_text(std::string& block, HeaderField field, std::string_view text) {
  text.copy(block.data() + field.offset, field.length);
}

void put_octal(std::string& block, HeaderField field, uint64_t value) {
  for (size_t digit = field.length - 1; digit-- > 0; value /= 8) {
    block[field.offset + digit] = static_cast<char>('0' + (value % 8));
  }
}

std::string up_to_nul(std::string_view text) {
  return std::string(text.substr(0, text.find('\0')));
}

std::string get_text(std::string_view block, HeaderField field) {
  return up_to_nul(block.substr(field.offset, field.length));
}

uint64_t get_number(std::string_view block, HeaderField field) {
  const std::string_view digits = block.substr(field.offset, field.length);
  if (digits[0] != '\x80') return to_number(digits, 8);
  // GNU tar writes a large number in base 256, after a byte of 0x80.
  uint64_t value = 0;
  for (const char byte : digits.substr(1)) value = (value << 8) | static_cast<uint8_t>(byte);
  return value;
}

uint64_t checksum(std::string block) {
  put_text(block, kChecksum, "        ");
  uint64_t sum = 0;
  for (const char byte : block) sum += static_cast<uint8_t>(byte);
  return sum;
}

std::string plain_header(const Member& member) {
  std::string block(kBlock, '\0');
  put_text(block, kName, member.path);
  put_octal(block, kMode, member.mode);
  put_octal(block, kOwner, 0);
  put_octal(block, kGroup, 0);
  put_octal(block, kSize, std::min(member.size, kLargestOctal));
  put_octal(block, kModified, std::min(member.modified, kLargestOctal));
  block[kTypeOffset] = member.type;
  put_text(block, kLink, member.link);
  put_text(block, kMagic, kUstar);
  put_octal(block, kChecksum, checksum(block));
  return block;
}

// Returns "LENGTH key=value\n", where LENGTH counts the whole record, including its own digits.
std::string pax_record(const std::string& key, const std::string& value) {
  const std::string rest = " " + key + "=" + value + "\n";
  size_t length = rest.size();
  while (std::to_string(length).size() + rest.size() != length) ++length;
  return std::to_string(length) + rest;
}

std::string pax_member(char type, const std::string& records) {
  return plain_header({.path = "PaxHeader", .type = type, .mode = 0644, .size = records.size()}) +
         records + padding(records.size());
}

}  // namespace

std::string preamble() {
  return pax_member(kPaxGlobal, pax_record("comment", std::string(kFormatComment) +
                                                          std::to_string(kFormatVersion)));
}

std::string header(const Member& member) {
  std::string records;
  if (member.path.size() > kName.length) records += pax_record("path", member.path);
  if (member.link.size() > kLink.length) records += pax_record("linkpath", member.link);
  if (member.size > kLargestOctal) records += pax_record("size", std::to_string(member.size));
  return (records.empty() ? "" : pax_member(kPax, records)) + plain_header(member);
}

std::string padding(uint64_t size) {
  std::string zeros((kBlock - (size % kBlock)) % kBlock, '\0');
  return zeros;
}

std::string trailer() {
  std::string zeros(2 * kBlock, '\0');
  return zeros;
}

void StreamParser::feed(std::string_view bytes) {
  const auto take = [&](uint64_t wanted) {
    const std::string_view taken = bytes.substr(0, wanted);
    bytes.remove_prefix(taken.size());
    return taken;
  };
  while (!bytes.empty() && !ended_) {
    if (content_left_ > 0) {
      const std::string_view piece = take(content_left_);
      content_left_ -= piece.size();
      if (is_extension(member_.type)) {
        extension_ += piece;
      } else {
        visitor_->content(piece);
      }
      if (content_left_ == 0) finish_member();
    } else if (padding_left_ > 0) {
      padding_left_ -= take(padding_left_).size();
    } else {
      block_ += take(kBlock - block_.size());
      if (block_.size() == kBlock) begin_member();
    }
  }
}

void StreamParser::begin_member() {
  const std::string block = std::exchange(block_, {});
  if (block.find_first_not_of('\0') == std::string::npos) {
    ended_ = true;
    return;
  }
  if (get_number(block, kChecksum) != checksum(block)) {
    throw_bad_archive(
        "it is damaged or not a tar archive; if it is compressed, decompress it first");
  }
  member_ = {get_text(block, kName),
             block[kTypeOffset] == '\0' ? kFile : block[kTypeOffset],
             static_cast<uint32_t>(get_number(block, kMode) & 0777),
             get_number(block, kSize),
             get_number(block, kModified),
             get_text(block, kLink)};
  if (is_extension(member_.type)) {
    if (member_.size > kMaxExtensionBytes) throw_bad_archive("an extended header is over 1 MiB");
    extension_.clear();
  } else {
    const std::string prefix = get_text(block, kPrefix);
    if (block.compare(kMagic.offset, kMagic.length, kUstar) == 0 && !prefix.empty()) {
      member_.path = prefix + "/" + member_.path;
    }
    member_.path = std::exchange(next_path_, {}).value_or(member_.path);
    member_.link = std::exchange(next_link_, {}).value_or(member_.link);
    member_.size = std::exchange(next_size_, {}).value_or(member_.size);
    if (member_.type >= kHardLink && member_.type <= kFifo) member_.size = 0;
    visitor_->begin(member_);
  }
  content_left_ = member_.size;
  padding_left_ = padding(member_.size).size();
  if (content_left_ == 0) finish_member();
}

void StreamParser::finish_member() {
  if (member_.type == kGnuName) {
    next_path_ = up_to_nul(extension_);
  } else if (member_.type == kGnuLink) {
    next_link_ = up_to_nul(extension_);
  } else if (is_extension(member_.type)) {
    read_pax_records();
  } else {
    visitor_->finish();
  }
}

void StreamParser::read_pax_records() {
  for (std::string_view rest = extension_; !rest.empty();) {
    const uint64_t length = to_number(rest);
    const std::string_view record = rest.substr(0, length);
    const size_t space = record.find(' ');
    const size_t equals = record.find('=');
    if (length > rest.size() || !record.ends_with('\n') || equals == std::string::npos ||
        space > equals) {
      throw_bad_archive("an extended header is damaged");
    }
    const std::string_view key = record.substr(space + 1, equals - space - 1);
    const std::string value = up_to_nul(record.substr(equals + 1, length - equals - 2));
    rest.remove_prefix(length);

    if (key == "comment" && value.starts_with(kFormatComment) &&
        to_number(value.substr(kFormatComment.size())) > kFormatVersion) {
      throw_bad_archive("a newer sandhost saved it; upgrade this one");
    }
    if (key.starts_with("GNU.sparse."))
      throw_bad_archive("it has sparse members; omit tar's --sparse");
    if (member_.type == kPaxGlobal) continue;
    if (key == "path") next_path_ = value;
    if (key == "linkpath") next_link_ = value;
    if (key == "size") next_size_ = to_number(value);
  }
}

void StreamParser::expect_end() const {
  if (!ended_) throw_bad_archive("the archive is cut short, or is not a tar archive");
}

}  // namespace sandhost::guest::tar
