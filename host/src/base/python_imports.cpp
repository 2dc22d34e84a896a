#include "base/python_imports.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <string>

namespace sandhost::detail {
namespace {

constexpr size_t kMaxScannedBytes = size_t{16} << 10;
constexpr size_t kMaxImports = 32;
constexpr size_t kMaxNameBytes = 200;
constexpr std::array<std::string_view, 5> kAlwaysLoaded{"builtins", "os", "os.path", "sys", "time"};

bool is_name_character(char each) {
  return (each >= 'a' && each <= 'z') || (each >= 'A' && each <= 'Z') || each == '_' ||
         (each >= '0' && each <= '9');
}

// Reads import statements from the start of a script. Each method that returns false or nothing may
// have consumed some text, after which the reader is not used again.
class ImportReader {
 public:
  explicit ImportReader(std::string_view code)
      : rest_(code.substr(0, kMaxScannedBytes)), is_whole_(rest_.size() == code.size()) {}

  // Passes over the byte order mark, and the comments and the docstring at the top.
  bool skip_header() {
    take("\xEF\xBB\xBF");
    skip_blank_lines();
    for (const std::string_view quotes : {R"(""")", "'''"}) {
      if (!take(quotes)) continue;
      const size_t end = rest_.find(quotes);
      if (end == std::string_view::npos || rest_.substr(0, end).ends_with('\\')) return false;
      rest_.remove_prefix(end + quotes.size());
      return take_line_end();
    }
    return true;
  }

  // Returns the entries of the next statement, if that is an import.
  std::optional<Strings> next_statement() {
    skip_blank_lines();
    Strings entries;
    const std::string_view keyword = take_name();
    const bool is_import =
        keyword == "import" ? read_modules(entries) : keyword == "from" && read_members(entries);
    if (!is_import || !take_statement_end()) return std::nullopt;
    return entries;
  }

 private:
  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  void skip_spaces() {
    while (take(" ") || take("\t") || (is_in_brackets_ && take_line_end())) {
    }
  }

  bool take_symbol(std::string_view symbol) {
    skip_spaces();
    return take(symbol);
  }

  std::string_view take_name() {
    const std::string_view name(rest_.begin(), std::ranges::find_if_not(rest_, is_name_character));
    rest_.remove_prefix(name.size());
    return name.size() <= kMaxNameBytes ? name : std::string_view();
  }

  std::string_view take_word() {
    skip_spaces();
    return take_name();
  }

  // Takes spaces, any comment and a line break, or else nothing.
  bool take_line_end() {
    const size_t end = std::min(rest_.find_first_of("\r\n"), rest_.size());
    if (end == rest_.size()) return false;
    const std::string_view line = rest_.substr(0, end);
    const size_t start = line.find_first_not_of(" \t");
    if (start != std::string_view::npos && line[start] != '#') return false;
    // A comment can declare an encoding in which the same bytes are other code.
    const bool is_utf8 = line.ends_with("coding: utf-8") || line.ends_with("coding: utf-8 -*-");
    if (const size_t at = line.find("coding");
        at != std::string_view::npos && !(is_utf8 && at == line.rfind("coding"))) {
      return false;
    }
    rest_.remove_prefix(end + 1);
    return true;
  }

  void skip_blank_lines() {
    while (take_line_end()) {
    }
  }

  bool take_statement_end() {
    if (!take_symbol(";")) return take_line_end() || (rest_.empty() && is_whole_);
    skip_spaces();
    return true;
  }

  // Returns an empty string for a relative name, and for one with a private part, since importing a
  // package's `__main__` runs a program.
  std::string take_module() {
    std::string module;
    for (bool has_more = true; has_more && module.size() <= kMaxNameBytes;) {
      const std::string_view part = take_word();
      if (part.empty() || (part.starts_with('_') && part != "__future__")) return {};
      module += part;
      has_more = take_symbol(".");
      if (!has_more) return module;
      module += '.';
    }
    return {};
  }

  bool skip_alias() {
    skip_spaces();
    const std::string_view before = rest_;
    if (take_name() == "as") return !take_word().empty();
    rest_ = before;
    return true;
  }

  bool read_modules(Strings& entries) {
    for (bool has_more = true; has_more; has_more = take_symbol(",")) {
      if (entries.emplace_back(take_module()).empty() || !skip_alias()) return false;
    }
    return true;
  }

  bool read_members(Strings& entries) {
    const std::string module = entries.emplace_back(take_module());
    if (module.empty() || take_word() != "import") return false;
    if (take_symbol("*")) {
      entries.push_back(module + ":*");
      return true;
    }
    is_in_brackets_ = take_symbol("(");
    for (bool has_more = true; has_more; has_more = take_symbol(",")) {
      const std::string_view member = take_word();
      if (member.empty() && is_in_brackets_) break;
      if (member.empty() || member.starts_with('_') || !skip_alias()) return false;
      entries.push_back(module + ":" + std::string(member));
    }
    const bool is_closed = !is_in_brackets_ || take_symbol(")");
    is_in_brackets_ = false;
    return is_closed;
  }

  std::string_view rest_;
  // Whether the end of `rest_` is the end of the script.
  bool is_whole_;
  bool is_in_brackets_ = false;
};

}  // namespace

Strings leading_imports(std::string_view code) {
  Strings imports;
  ImportReader reader(code);
  if (!reader.skip_header()) return imports;
  while (std::optional<Strings> entries = reader.next_statement()) {
    for (std::string& entry : *entries) {
      const std::string_view module = std::string_view(entry).substr(0, entry.find(':'));
      if (std::ranges::count(kAlwaysLoaded, module) || std::ranges::count(imports, entry)) continue;
      imports.push_back(std::move(entry));
      if (imports.size() == kMaxImports) return imports;
    }
  }
  return imports;
}

}  // namespace sandhost::detail
