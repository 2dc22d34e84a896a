// Parses YAML and JSON into a tree that remembers where each value was written, so that an error
// can give the file, the line and the key.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error_text.hpp"

namespace sandhost::detail {

// Says where a document came from. All of the document's nodes share one DocumentSource.
struct DocumentSource {
  // The name that errors show: a file's path, or a phrase such as "the options given".
  std::string name;
  // The folder that relative paths in the document are resolved against.
  std::filesystem::path folder;
  // Whether errors show a line number. A number is no help for a one-line text.
  bool has_lines = true;
  bool is_file = false;
  // The file's path as it was written, with no variable expanded.
  std::string shown_name{};
};

// A Node is one value of a document. It owns its children, so copying it copies the whole subtree.
struct Node {
  enum class Shape : uint8_t { null, scalar, list, map };

  // Returns the child whose key is `wanted`, or a null node if there is none, so that look-ups can
  // be chained.
  const Node& operator[](std::string_view wanted) const;
  bool is_null() const { return kind == Shape::null; }
  // Lays `other` over this node. Two maps merge key by key, and a null node leaves a map or a list
  // as it is. Otherwise `other` replaces this node, unless it is absent.
  void override_with(const Node& other);
  // Returns "FILE:LINE" with no variable expanded in it, or "default" if nobody wrote this node.
  std::string origin() const;
  // Returns "FILE:LINE: PATH: why". Where `why` quotes a variable's value, its name stands instead.
  std::string describe_fault(std::string why) const;
  // Throws a BadConfig Error with that message.
  [[noreturn]] void reject(const std::string& why) const;
  // Makes this node null because it has a fault, so that the rest of the document can be checked.
  void discard();
  // Returns whether this node, or any below it, has been discarded.
  bool has_discarded() const;

  Shape kind = Shape::null;
  // A scalar's value.
  std::string text;
  // The scalar as it was written, before its variables were expanded and it was normalised.
  std::string written;
  // A list's items or a map's entries, in the order in which they were written.
  std::vector<Node> children;
  // The node's key in its parent, if the parent is a map.
  std::string key;
  // The node's whole name, such as "backends.local.pool".
  std::string path;
  std::shared_ptr<const DocumentSource> source;
  // The line on which the node was written, counted from 1, or zero if that is not known.
  int line = 0;
  // Whether a scalar was written as a string, which tells "1" from the number 1.
  bool is_quoted = false;
  bool has_variables = false;
  bool is_discarded = false;
  // The `format` that the schema gives a scalar. apply_schema sets this.
  std::string format;
};

// Parses `text` as one YAML or JSON document. An empty text gives a null node. Throws a BadConfig
// Error if the text is not valid, is larger than 1 MiB, or is nested or aliased beyond all reason.
Node parse_document(std::string text, DocumentSource source);

// Reads and parses `file`. This blocks, so it must not run on the loop. Throws a BadConfig Error.
Node load_document(const std::filesystem::path& file, const std::string& shown_name = {});

}  // namespace sandhost::detail
