// Finds the imports with which a Python script begins.
#pragma once

#include <string_view>

#include "posix/strings.hpp"

namespace sandhost::detail {

// Returns what `code` imports before it does anything else, in order and without repeats.
// `import a.b` gives "a.b", and `from a import b` gives "a" and then "a:b". Modules that every
// interpreter has already loaded are left out.
//
// The list may stop short, as it does at unusual syntax and after 32 entries. It never has an
// import that a valid script would not make. Only the first 16 KiB of `code` are read.
Strings leading_imports(std::string_view code);

}  // namespace sandhost::detail
