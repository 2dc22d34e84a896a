// Reads a JSON object into any struct that describes its fields (see <sandhost/fields.hpp>).
#pragma once

#include <sandhost/fields.hpp>
#include <sandhost/text.hpp>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <concepts>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error_text.hpp"
#include "text/json_number.hpp"

namespace sandhost::detail {

// Reads the keys of one JSON object. A null value counts as absent. Every method throws Error, with
// the full path of the key, if the JSON is not valid. No message quotes a text or bytes field,
// because that may hold code or a secret.
class ObjectReader {
 public:
  // The byte strings that {"attachment": N} refers to.
  using Attachments = std::span<const std::string_view>;

  // The reader borrows `object` and moves strings out of it. `prefix` is the object's own path,
  // such as "limits.", and is empty at the top level.
  explicit ObjectReader(nlohmann::json& object, Attachments attachments = {},
                        std::string prefix = {})
      : object_(object), attachments_(attachments), prefix_(std::move(prefix)) {
    if (object.is_object()) return;
    reject(prefix_.empty() ? R"~(a request must be a JSON object, such as {"code": "print(1)"})~"
                           : quote(prefix_.substr(0, prefix_.size() - 1)) + " must be an object");
  }

  // Reads one key. If the key is absent, `target` keeps its value.
  template <class T>
  void read_field(const Field& field, T& target) {
    if constexpr (std::same_as<T, std::string>) {
      if (field.has(Field::flattened)) {
        // Accepting `size` lets one result's files be the next request's.
        find("size");
        return read_encoded_bytes(target);
      }
    }
    if (nlohmann::json* value = find(field.name)) {
      read(*value, field, target);
    } else if (field.has(Field::required) && missing_.empty()) {
      missing_ = path_of(field.name);
    }
  }

  // Reads every field of `target`, and then calls finish().
  template <Described T>
  void read_all(T& target) {
    T::fields(target, [&](const Field& field, auto& member) { read_field(field, member); });
    finish();
  }

  // Rejects a key that was never read, and then a required key that was absent. A misspelt key
  // causes both faults, and the first gives the more useful message.
  void finish() const {
    for (const auto& [key, value] : object_.items()) {
      if (std::ranges::find(known_, key) != known_.end()) continue;
      reject("unknown key " + quote(path_of(key)) + "; " +
             suggest(key, {known_.begin(), known_.end()}));
    }
    if (!missing_.empty()) reject(quote(missing_) + " is required");
  }

 private:
  using Value = nlohmann::json;

  [[noreturn]] static void reject(const std::string& why) {
    throw Error(ErrorCode::bad_request, why);
  }

  std::string path_of(std::string_view key) const { return prefix_ + std::string(key); }

  void expect(bool holds, std::string_view key, const char* what) const {
    if (!holds) reject(quote(path_of(key)) + " must be " + what);
  }

  Value* find(std::string_view key) {
    known_.push_back(key);
    const auto found = object_.find(key);
    return found == object_.end() || found->is_null() ? nullptr : &*found;
  }

  ObjectReader nested(Value& value, std::string_view key) const {
    return ObjectReader(value, attachments_, path_of(key) + ".");
  }

  template <class Parse>
  auto parse_text(const Value& value, std::string_view key, Parse parse) const {
    try {
      if (value.is_string()) return parse(value.get_ref<const std::string&>());
      return parse(value.dump());
    } catch (const Error& error) {
      reject(quote(path_of(key)) + ": " + error.what());
    }
  }

  // Reads bytes from exactly one of the keys `base64`, `text` and `attachment`.
  void read_encoded_bytes(std::string& target) {
    const Value* base64 = find("base64");
    Value* text = find("text");
    const Value* index = find("attachment");
    if ((base64 ? 1 : 0) + (text ? 1 : 0) + (index ? 1 : 0) != 1 && missing_.empty()) {
      missing_ = path_of("base64") + "' or '" + path_of("text");
    }
    if (base64) {
      expect(base64->is_string(), "base64", "a string");
      target = parse_text(*base64, "base64", decode_base64);
    }
    if (text) read(*text, {"text"}, target);
    if (index) {
      expect(index->is_number_unsigned() && *index < attachments_.size(), "attachment",
             "the index of one");
      target = attachments_[index->get<size_t>()];
    }
  }

  // There is one overload of read() for each type that a field can have.

  void read(Value& value, const Field& field, std::string& target) const {
    if (value.is_string()) {
      target = std::move(value.get_ref<std::string&>());
    } else if (field.has(Field::bytes) && value.is_object()) {
      ObjectReader encoded = nested(value, field.name);
      encoded.read_encoded_bytes(target);
      encoded.finish();
    } else {
      expect(field.has(Field::identifier) && value.is_number_integer(), field.name, "a string");
      target = value.dump();
    }
  }

  void read(Value& value, const Field& field, bool& target) const {
    expect(value.is_boolean(), field.name, "true or false");
    target = value;
  }

  void read(Value& value, const Field& field, double& target) const {
    expect(value.is_number(), field.name, "a number");
    target = value;
  }

  template <std::integral T>
  void read(Value& value, const Field& field, T& target) const {
    if constexpr (std::same_as<T, uint64_t>) {
      if (field.has(Field::size)) {
        target = parse_text(value, field.name, parse_size);
        return;
      }
    }
    const std::optional<T> number = text::whole_number<T>(value);
    expect(number.has_value(), field.name, "a whole number in range");
    target = *number;
  }

  void read(Value& value, const Field& field, Duration& target) const {
    target = parse_text(value, field.name, parse_duration);
  }

  void read(Value& value, const Field& field, Dictionary& target) const {
    expect(value.is_object(), field.name, "an object");
    for (const auto& [name, item] : value.items()) {
      if (!item.is_primitive() || item.is_null()) {
        expect(false, fmt::format("{}.{}", field.name, name), "a string");
      }
      target[name] = item.is_string() ? item.get<std::string>() : item.dump();
    }
  }

  template <class T>
  void read(Value& value, const Field& field, std::optional<T>& target) const {
    read(value, field, target.emplace());
  }

  template <class T>
  void read(Value& value, const Field& field, std::vector<T>& target) const {
    expect(value.is_array(), field.name, "a list");
    for (Value& item : value) {
      const std::string name = fmt::format("{}[{}]", field.name, target.size());
      read(item, {name, field.flags}, target.emplace_back());
    }
  }

  template <Described T>
  void read(Value& value, const Field& field, T& target) const {
    nested(value, field.name).read_all(target);
  }

  Value& object_;
  Attachments attachments_;
  std::string prefix_;
  // The keys that have been asked for. Their text is static.
  std::vector<std::string_view> known_;
  // The path of the first required key that was absent.
  std::string missing_;
};

}  // namespace sandhost::detail
