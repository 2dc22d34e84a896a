#include "config/variables.hpp"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "base/error_text.hpp"

namespace sandhost::detail {
namespace {

constexpr std::string_view kOpening = "${";
constexpr std::string_view kEscape = "$${";
constexpr std::string_view kDefaultMark = ":-";
constexpr int kMaxNestedDefaults = 8;
// A short file could otherwise repeat a long variable until memory ran out.
constexpr size_t kMaxVariableTextBytes = size_t{16} << 20;

// Returns the position of the brace that closes the first one in `text`, or npos.
size_t find_closing_brace(std::string_view text) {
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '{') ++depth;
    if (text[i] == '}' && --depth == 0) return i;
  }
  return std::string_view::npos;
}

class VariableExpander {
 public:
  explicit VariableExpander(Faults& faults) : faults_(faults) {}

  void expand_tree(Node& node) {
    for (Node& child : node.children) expand_tree(child);
    if (!node.source || !node.source->is_file) return;
    if (contains(node.key, kOpening)) {
      faults_.add(node, "a variable can stand only in a value, not in a key");
      node.discard();
    }
    if (!contains(node.text, kOpening)) return;
    if (faults_.attempt([&] { node.text = expand(node, node.text, 0); })) {
      node.has_variables = true;
    } else {
      node.discard();
    }
  }

 private:
  std::string expand(const Node& node, std::string_view text, int depth) {
    if (depth > kMaxNestedDefaults) node.reject("its defaults are nested too deeply");
    std::string expanded;
    while (!text.empty()) {
      if (text.starts_with(kEscape)) {
        expanded += kOpening;
        text.remove_prefix(kEscape.size());
      } else if (text.starts_with(kOpening)) {
        const size_t end = find_closing_brace(text);
        if (end == std::string_view::npos) reject_syntax(node);
        expanded += look_up(node, text.substr(kOpening.size(), end - kOpening.size()), depth);
        text.remove_prefix(end + 1);
      } else {
        expanded += text.front();
        text.remove_prefix(1);
      }
    }
    return expanded;
  }

  // `reference` is what stands between the braces.
  std::string look_up(const Node& node, std::string_view reference, int depth) {
    const size_t mark = reference.find(kDefaultMark);
    const std::string name(reference.substr(0, mark));
    if (!is_variable_name(name) || (name[0] >= '0' && name[0] <= '9')) reject_syntax(node);
    const char* set = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe): none is ever set
    const std::string_view value = set ? set : "";
    if (value.empty() && mark != std::string_view::npos) {
      return expand(node, reference.substr(mark + kDefaultMark.size()), depth + 1);
    }
    if (!set) {
      node.reject("the variable " + name + " is not set; set it, or write ${" + name +
                  ":-DEFAULT}, or $${ for the text ${");
    }
    bytes_ += value.size();
    if (bytes_ > kMaxVariableTextBytes) {
      node.reject("variables may add at most " + describe_size(kMaxVariableTextBytes));
    }
    return std::string(value);
  }

  [[noreturn]] static void reject_syntax(const Node& node) {
    node.reject("write a variable as ${NAME} or ${NAME:-DEFAULT}, and the text ${ as $${");
  }

  Faults& faults_;
  size_t bytes_ = 0;
};

}  // namespace

bool is_variable_name(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, [](char c) {
    return (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_';
  });
}

void expand_variables(Node& root, Faults& faults) {
  VariableExpander(faults).expand_tree(root);
}

}  // namespace sandhost::detail
