#include "folder/git_index.hpp"

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <utility>

#include "posix/strings.hpp"
#include "tree/hasher.hpp"
#include "tree/paths.hpp"

namespace sandhost::detail {
namespace {

// Reads from the front of an index. Each method throws std::out_of_range at the end.
class IndexReader {
 public:
  explicit IndexReader(std::string_view bytes) : rest_(bytes) {}

  size_t left() const { return rest_.size(); }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_ = rest_.substr(count);
    return taken;
  }
  uint32_t number(size_t bytes) {
    uint32_t value = 0;
    for (const unsigned char byte : take(bytes)) value = (value << 8) | byte;
    return value;
  }
  // Git's variable-length numbers add one for each byte that follows another.
  size_t varint() {
    size_t value = 0;
    for (uint32_t byte = number(1); value <= tree::kMaxPathBytes; byte = number(1)) {
      value |= byte & 0x7F;
      if ((byte & 0x80) == 0) return value;
      value = (value + 1) << 7;
    }
    throw std::out_of_range("a number is too large");
  }
  std::string_view text() {
    const std::string_view found = take(rest_.find('\0'));
    take(1);
    return found;
  }

 private:
  std::string_view rest_;
};

bool is_safe_entry_path(std::string_view path) {
  // A sparse index has entries for folders.
  if (path.ends_with('/')) path.remove_suffix(1);
  return tree::is_plain_path(path) &&
         std::ranges::none_of(split(path, '/'), [](const std::string& name) {
           return fold_file_name(name) == ".git";
         });
}

// In version 4, each path is written as a change to the one before, which `path` holds.
bool read_index_entry(IndexReader& reader, uint32_t version, size_t hash_bytes, std::string& path,
                      tree::Hasher& staged) {
  constexpr uint32_t kIsExtended = 0x4000;
  constexpr size_t kLongestLength = 0xFFF;
  const size_t start = reader.left();
  // The mode is the seventh of ten numbers that come from stat(2).
  reader.take(24);
  staged.add(reader.take(4));
  reader.take(12);
  staged.add(reader.take(hash_bytes));
  const uint32_t flags = reader.number(2);
  if (flags & kIsExtended) staged.add(reader.take(2));
  const size_t dropped = version == 4 ? reader.varint() : path.size();
  if (dropped > path.size()) return false;
  path.resize(path.size() - dropped);
  path += reader.text();
  staged.add(std::to_string(flags) + "/" + path);
  if (version != 4) reader.take((8 - ((start - reader.left()) % 8)) % 8);
  return (flags & kLongestLength) == std::min(path.size(), kLongestLength) &&
         is_safe_entry_path(path);
}

// An offset table would make git read its entries from other places than those that were checked.
// Git looks for one only if the last bytes before the checksum are an EOIE extension.
bool may_have_offset_table(std::string_view index, size_t hash_bytes) {
  const size_t tail = std::min(index.size(), 12 + (2 * hash_bytes));
  return contains(index.substr(index.size() - tail), "EOIE") && contains(index, "IEOT");
}

// A split index takes its entries from another file.
bool has_safe_extensions(IndexReader& reader, size_t hash_bytes) {
  while (reader.left() > hash_bytes) {
    const std::string_view name = reader.take(4);
    if (name == "link") return false;
    reader.take(reader.number(4));
  }
  return reader.left() == hash_bytes;
}

}  // namespace

std::string fold_file_name(std::string_view name) {
  std::string folded = lower_case(name);
  // Unicode's case folding turns these into ASCII, and drops the characters that have no width.
  for (const auto& [from, to] : {std::pair<std::string_view, std::string_view>{"\u212A", "k"},
                                 {"\u017F", "s"},
                                 {"\uFB01", "fi"},
                                 {"\u00AD", ""},
                                 {"\u200B", ""},
                                 {"\u200C", ""},
                                 {"\u200D", ""},
                                 {"\u2060", ""},
                                 {"\uFEFF", ""}}) {
    for (size_t at = 0; (at = folded.find(from, at)) != std::string::npos;)
      folded.replace(at, from.size(), to);
  }
  folded.erase(std::min(folded.find_first_of(":\\"), folded.size()));
  folded.erase(folded.find_last_not_of(". ") + 1);
  return folded == "git~1" ? ".git" : folded;
}

std::optional<uint64_t> check_git_index(std::string_view index, size_t hash_bytes) {
  try {
    IndexReader reader(index);
    const uint32_t version = reader.take(4) == "DIRC" ? reader.number(4) : 0;
    if (version < 2 || version > 4) return std::nullopt;
    std::string path;
    tree::Hasher staged;
    for (uint32_t entries = reader.number(4); entries > 0; --entries) {
      if (!read_index_entry(reader, version, hash_bytes, path, staged)) return std::nullopt;
    }
    if (!has_safe_extensions(reader, hash_bytes) || may_have_offset_table(index, hash_bytes))
      return std::nullopt;
    return staged.value();
  } catch (const std::out_of_range&) {
    return std::nullopt;
  }
}

}  // namespace sandhost::detail
