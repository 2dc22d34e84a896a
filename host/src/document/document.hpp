// A YAML or JSON document that remembers where each value was written.
#pragma once

#include <filesystem>
#include <memory>

#include "base/error_text.hpp"

namespace sandhost::detail {

struct Source {
  std::string name;
  // What its relative paths are relative to.
  std::filesystem::path folder;
  bool has_lines = true;
};

struct Node {
  enum class Kind : uint8_t { null, scalar, list, map };

  // A null node if there is no such key.
  const Node& operator[](std::string_view wanted) const;
  bool is_null() const { return kind == Kind::null; }
  // Maps merge key by key. Anything else replaces.
  void override_with(const Node& other);
  // Throws a config error: "file:line: path: why".
  [[noreturn]] void reject(const std::string& why) const;

  Kind kind = Kind::null;
  std::string text;
  std::vector<Node> children;
  // Its name in its parent, and its whole name, such as "backends.local.pool".
  std::string key;
  std::string path;
  std::shared_ptr<const Source> source;
  int line = 0;
  // A scalar that was written as a string, so that "1" is not a number.
  bool is_quoted = false;
};

Node parse_document(std::string text, Source source);
Node load_document(const std::filesystem::path& file);

}  // namespace sandhost::detail
