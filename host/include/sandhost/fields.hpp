// The vocabulary in which actions and results describe their own fields.
//
// A described struct has a name and a list of its fields:
//
//   static constexpr std::string_view kName = "read_file";
//   static void fields(auto& self, auto&& visit) {
//     visit(kSessionField, self.session);
//     visit({"path", Field::required | Field::path}, self.path);
//   }
//
// `visit` is called as visit(const Field&, Member&) for each member, and `self` may be const. That
// one list drives the JSON reader and writer, the server's conversion to and from its proto, and
// the Python package's types. describe_api(), in <sandhost/text.hpp>, returns all of it as JSON.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace sandhost {

// A length of time in an action. JSON and the proto give it as text, such as "5s".
using Duration = std::chrono::milliseconds;
// A measured time in a result. JSON and the proto give it as a number of milliseconds.
using Elapsed = std::chrono::duration<double, std::milli>;
// Maps names to text, as for environment variables.
using Dictionary = std::map<std::string, std::string>;

// Says what a member's C++ type does not: its name outside C++, and how it is encoded there.
struct Field {
  enum Flag : uint16_t {
    // JSON input must have the field.
    required = 1U << 0,
    // The string holds any bytes. Other strings hold text, which is made valid UTF-8 on output.
    bytes = 1U << 1,
    // The bytes are the start of the action's input, so a client may stream them instead.
    upload = 1U << 2,
    // In JSON, the bytes are under the keys `base64` or `text`, beside a `size`.
    flattened = 1U << 3,
    // The number is a count of bytes, and is given as text such as "256MiB".
    size = 1U << 4,
    // The text is a path, so Python accepts an os.PathLike for it.
    path = 1U << 5,
    // The text is a name, and an integer is accepted for it.
    identifier = 1U << 6,
    // Empty text means "none". It is null in JSON and None in Python.
    nullable = 1U << 7,
    // JSON output leaves the field out while it is empty, zero or false.
    sparse = 1U << 8,
    // The field means nothing to a server's client, so the proto does not have it.
    in_process = 1U << 9,
  };

  // The key in JSON, the field in the proto, and the argument or attribute in Python.
  std::string_view name;
  unsigned flags = 0;

  constexpr bool has(Flag flag) const { return (flags & flag) != 0; }
};

// The `session` field of an action that works only in a session.
inline constexpr Field kSessionField{"session", Field::required | Field::identifier};

// A struct that has kName and fields().
template <class T>
concept Described = std::is_class_v<T> && requires { T::kName; };

// Specialize this to describe an enum, with its kName and with kValues, an array that has the name
// of each value in order.
template <class Enum>
struct EnumNames;

// An enum for which EnumNames is specialized.
template <class T>
concept DescribedEnum = std::is_enum_v<T> && requires { EnumNames<T>::kValues; };

// Returns the name of a value. The text is static, and a NUL follows it.
template <DescribedEnum Enum>
constexpr std::string_view enum_name(Enum value) {
  return EnumNames<Enum>::kValues.at(static_cast<size_t>(value));
}

// These let a visitor tell which members wrap another type.
template <class T>
inline constexpr bool kIsOptional = false;
template <class T>
inline constexpr bool kIsOptional<std::optional<T>> = true;
template <class T>
inline constexpr bool kIsList = false;
template <class T>
inline constexpr bool kIsList<std::vector<T>> = true;

}  // namespace sandhost
