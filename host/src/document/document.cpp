#include "document/document.hpp"

#include <sandhost/result.hpp>

#include <fcntl.h>
#include <fmt/core.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <boost/algorithm/string/replace.hpp>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>
#include <system_error>
#include <utility>

#include "base/thread_check.hpp"
#include "posix/error.hpp"
#include "posix/fd.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kMaxDocumentBytes = size_t{1} << 20;
constexpr int kMaxDepth = 32;
// YAML aliases let a short file expand to a huge tree, so the expanded size has limits too.
constexpr size_t kMaxNodes = 100000;
constexpr size_t kMaxExpandedBytes = size_t{32} << 20;

// Copies yaml-cpp's tree into Nodes, expanding aliases and `<<` merge keys.
class YamlConverter {
 public:
  void fill(Node& node, const YAML::Node& yaml, int depth) {
    if (depth > kMaxDepth) node.reject(fmt::format("this is nested more than {} deep", kMaxDepth));
    if (yaml.IsScalar()) {
      node.kind = Node::Shape::scalar;
      node.text = node.written = yaml.Scalar();
      node.is_quoted = yaml.Tag() == "!" || yaml.Tag() == "tag:yaml.org,2002:str";
      if (node.text.find('\0') != std::string::npos) node.reject("this holds a NUL character");
    } else if (yaml.IsSequence()) {
      node.kind = Node::Shape::list;
      for (const YAML::Node& item : yaml) {
        fill(add_child(node, item, fmt::format("{}[{}]", node.path, node.children.size())), item,
             depth + 1);
      }
    } else if (yaml.IsMap()) {
      fill_map(node, yaml, depth);
    }
    bytes_ += node.text.size() + node.path.size();
    if (++nodes_ > kMaxNodes || bytes_ > kMaxExpandedBytes) {
      node.reject("the config has too many values");
    }
  }

 private:
  static Node& add_child(Node& parent, const YAML::Node& written, std::string path) {
    return parent.children.emplace_back(
        Node{.path = std::move(path), .source = parent.source, .line = written.Mark().line + 1});
  }

  void fill_map(Node& node, const YAML::Node& yaml, int depth) {
    node.kind = Node::Shape::map;
    std::set<std::string> seen;
    Node inherited{.path = node.path, .source = node.source, .line = node.line};
    for (const auto& entry : yaml) {
      const std::string& key = entry.first.Scalar();
      if (key == "<<" && entry.second.IsMap()) {
        fill(inherited, entry.second, depth + 1);
        continue;
      }
      Node& child = add_child(node, entry.first, node.path.empty() ? key : node.path + "." + key);
      child.key = key;
      if (!entry.first.IsScalar()) child.reject("a key must be plain text");
      if (!seen.insert(key).second) child.reject("this key appears twice; keep one");
      fill(child, entry.second, depth + 1);
    }
    for (Node& child : inherited.children) {
      if (!seen.contains(child.key)) node.children.push_back(std::move(child));
    }
  }

  size_t nodes_ = 0;
  size_t bytes_ = 0;
};

// Guards against a bug in yaml-cpp. At a stray comma the parser reports an empty document and does
// not advance, so YAML::LoadAll would never return.
class StallDetector : public YAML::EventHandler {
 public:
  void check(const std::string& text) {
    std::istringstream stream(text);
    for (YAML::Parser parser(stream); parser.HandleNextDocument(*this);) {
    }
  }

 private:
  using Mark = const YAML::Mark&;
  using Text = const std::string&;
  using Style = YAML::EmitterStyle::value;

  void OnDocumentStart(Mark mark) override {
    if (std::exchange(last_start_, mark.pos) == mark.pos)
      throw YAML::ParserException(mark, "a comma or another mark is out of place");
  }
  void OnDocumentEnd() override {}
  void OnNull(Mark, YAML::anchor_t) override {}
  void OnAlias(Mark, YAML::anchor_t) override {}
  void OnScalar(Mark, Text, YAML::anchor_t, Text) override {}
  void OnSequenceStart(Mark, Text, YAML::anchor_t, Style) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(Mark, Text, YAML::anchor_t, Style) override {}
  void OnMapEnd() override {}

  int last_start_ = -1;
};

std::string syntax_advice(std::string_view text, const YAML::Mark& mark) {
  if (contains(text, "\n\t")) return " (indent with spaces, not tabs)";
  if (contains(text, ":\u00A0")) return " (a no-break space follows a colon; type a plain one)";
  std::istringstream lines{std::string(text)};
  std::string line;
  for (int number = 0; number <= mark.line; ++number) std::getline(lines, line);
  return contains(line, "${") ? R"( (put a value with a variable in quotes, as in "${NAME}"))" : "";
}

std::string place_of(const Node& node, const std::string& name) {
  const bool has_line = node.source && node.source->has_lines && node.line > 0;
  return has_line ? name + ":" + std::to_string(node.line) : name;
}

}  // namespace

const Node& Node::operator[](std::string_view wanted) const {
  static const Node kAbsent;
  const auto found = std::ranges::find(children, wanted, &Node::key);
  return found == children.end() ? kAbsent : *found;
}

void Node::override_with(const Node& other) {
  if (other.is_null() && (kind == Shape::map || kind == Shape::list || !other.source)) return;
  if (kind != Shape::map || other.kind != Shape::map) {
    *this = other;
    return;
  }
  std::map<std::string, size_t> positions;
  for (size_t i = 0; i < children.size(); ++i) positions[children[i].key] = i;
  for (const Node& child : other.children) {
    const auto own = positions.find(child.key);
    if (own == positions.end()) {
      children.push_back(child);
    } else {
      children[own->second].override_with(child);
    }
  }
}

std::string Node::origin() const {
  if (!source) return "default";
  return place_of(*this, source->shown_name.empty() ? source->name : source->shown_name);
}

std::string Node::describe_fault(std::string why) const {
  std::string place = place_of(*this, source ? source->name : "the config");
  const std::string shown = quote(path);
  if (!path.empty()) place += ": " + shown.substr(1, shown.size() - 2);
  if (has_variables) {
    const std::string name = "the value of " + quote(written);
    boost::replace_all(why, quote(text), name);
    if (text.starts_with('/') && text.size() > 1) boost::replace_all(why, text, name);
  }
  return place + ": " + why;
}

void Node::reject(const std::string& why) const {
  throw Error(ErrorCode::bad_config, describe_fault(why));
}

void Node::discard() {
  kind = Shape::null;
  text.clear();
  format.clear();
  children.clear();
  is_discarded = true;
}

bool Node::has_discarded() const {
  return is_discarded || std::ranges::any_of(children, &Node::has_discarded);
}

Node parse_document(std::string text, DocumentSource source) {
  Node root{.source = std::make_shared<const DocumentSource>(std::move(source))};
  if (text.size() > kMaxDocumentBytes) {
    root.reject("a config may be at most " + describe_size(kMaxDocumentBytes));
  }
  // In YAML a lone CR ends a line. yaml-cpp misses that, so a comment could swallow the whole file.
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
  }
  try {
    StallDetector().check(text);
    std::vector<YAML::Node> documents = YAML::LoadAll(text);
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    if (documents.empty()) return root;
    root.line = documents.back().Mark().line + 1;
    if (documents.size() > 1) root.reject("a second document starts here; a config has only one");
    YamlConverter().fill(root, documents[0], 0);
  } catch (const YAML::Exception& error) {
    root.line = error.mark.line + 1;
    root.reject(error.msg == YAML::ErrorMsg::BAD_FILE
                    ? fmt::format("this is nested more than {} deep", kMaxDepth)
                    : "this is not valid YAML or JSON: " + error.msg +
                          syntax_advice(text, error.mark));
  }
  return root;
}

Node load_document(const std::filesystem::path& file, const std::string& shown_name) {
  assert_not_on_loop();
  std::string text;
  try {
    const Fd opened(posix::check(::open(file.c_str(), O_RDONLY | O_CLOEXEC), "open"));
    text = read_up_to(opened.get(), kMaxDocumentBytes + 1, "read");
  } catch (const std::system_error& error) {
    throw Error(ErrorCode::bad_config, fmt::format("cannot read the config {}: {}", file.string(),
                                                   error.code().message()));
  }
  return parse_document(
      std::move(text),
      {file.string(), std::filesystem::absolute(file).parent_path(), true, true, shown_name});
}

}  // namespace sandhost::detail
