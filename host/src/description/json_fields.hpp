#pragma once

#include <sandhost/text.hpp>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error_text.hpp"

namespace sandhost::detail {

using Json = nlohmann::json;
using Attachments = std::span<const std::string_view>;

[[noreturn]] inline void reject(const std::string& why) {
  throw Error("BadRequest", why);
}

// Reads an object's keys one by one. Null counts as absent, and a key that is never read is wrong.
class Fields {
 public:
  Fields(Json& object, std::string path, Attachments attachments)
      : object_(object), path_(std::move(path)), attachments_(attachments) {
    if (!object.is_object()) {
      reject(path_.empty() ? R"~(a request must be a JSON object, such as {"code": "print(1)"})~"
                           : quote(path_.substr(0, path_.size() - 1)) + " must be an object");
    }
  }

  template <class T>
  void optional(const char* key, T& target) {
    if (Json* value = find(key)) read(*value, key, target);
  }
  template <class T>
  void required(const char* key, T& target) {
    if (!has(key) && missing_.empty()) missing_ = path_ + key;
    optional(key, target);
  }
  bool has(const char* key) const { return object_.contains(key) && !object_[key].is_null(); }

  void bytes(const char* key, std::string& target) {
    Json* value = find(key);
    if (value && value->is_object()) {
      Fields inner = nested(*value, key);
      inner.encoded_bytes(target);
      inner.finish();
    } else if (value) {
      read(*value, key, target);
    }
  }

  void finish() const {
    for (const auto& [key, value] : object_.items()) {
      if (std::ranges::find(known_, key) != known_.end()) continue;
      reject("unknown key " + quote(path_ + key) + "; " +
             suggest(key, {known_.begin(), known_.end()}));
    }
    if (!missing_.empty()) reject(quote(missing_) + " is required");
  }

 private:
  Json* find(const char* key) {
    known_.emplace_back(key);
    const auto found = object_.find(key);
    return found == object_.end() || found->is_null() ? nullptr : &*found;
  }
  Fields nested(Json& value, const std::string& key) const {
    return {value, path_ + key + ".", attachments_};
  }
  void expect(bool holds, const std::string& key, const char* what) const {
    if (!holds) reject(quote(path_ + key) + " must be " + what);
  }

  template <class Parse>
  auto parsed(const Json& value, const std::string& key, Parse parse) const {
    try {
      return parse(value.is_string() ? value.get_ref<const std::string&>() : value.dump());
    } catch (const Error& error) {
      reject(quote(path_ + key) + ": " + error.what());
    }
  }

  void encoded_bytes(std::string& target) {
    if (int{has("base64")} + int{has("text")} + int{has("attachment")} != 1 && missing_.empty()) {
      missing_ = path_ + "base64' or '" + path_ + "text";
    }
    if (const Json* value = find("base64")) {
      expect(value->is_string(), "base64", "a string");
      target = parsed(*value, "base64", decode_base64);
    }
    optional("text", target);
    if (const Json* index = find("attachment")) {
      expect(index->is_number_unsigned() && *index < attachments_.size(), "attachment",
             "the index of one");
      target = attachments_[index->get<size_t>()];
    }
  }

  void read(Json& value, const std::string& key, std::string& target) const {
    const bool is_name = key == "id" || key == "session";
    expect(value.is_string() || (is_name && value.is_number_integer()), key, "a string");
    target = value.is_string() ? std::move(value.get_ref<std::string&>()) : value.dump();
  }
  void read(Json& value, const std::string& key, bool& target) const {
    expect(value.is_boolean(), key, "true or false");
    target = value;
  }
  void read(Json& value, const std::string& key, double& target) const {
    expect(value.is_number(), key, "a number");
    target = value;
  }
  template <std::unsigned_integral T>
  void read(Json& value, const std::string& key, T& target) const {
    expect(value.is_number_unsigned() && value <= std::numeric_limits<T>::max(), key,
           "a whole number in range");
    target = value;
  }
  void read(Json& value, const std::string& key, Duration& target) const {
    target = parsed(value, key, parse_duration);
  }
  template <class T>
  void read(Json& value, const std::string& key, std::optional<T>& target) const {
    read(value, key, target.emplace());
  }
  template <class T>
  void read(Json& value, const std::string& key, std::vector<T>& target) const {
    expect(value.is_array(), key, "a list");
    for (Json& item : value) {
      const std::string place = fmt::format("{}[{}]", key, target.size());
      read(item, place, target.emplace_back());
    }
  }
  void read(Json& value, const std::string& key, Dictionary& target) const {
    expect(value.is_object(), key, "an object");
    for (const auto& [name, item] : value.items()) {
      expect(item.is_primitive() && !item.is_null(), fmt::format("{}.{}", key, name), "a string");
      target[name] = item.is_string() ? item.get<std::string>() : item.dump();
    }
  }
  void read(Json& value, const std::string& key, Limits& target) const {
    Fields fields = nested(value, key);
    for (const auto& [name, size] : {std::pair{"memory", &target.memory},
                                     {"disk", &target.disk},
                                     {"output", &target.output}}) {
      if (const Json* given = fields.find(name)) *size = fields.parsed(*given, name, parse_size);
    }
    fields.optional("cpus", target.cpus);
    fields.optional("processes", target.processes);
    fields.optional("gpus", target.gpus);
    fields.finish();
  }
  void read(Json& value, const std::string& key, TerminalSize& target) const {
    Fields fields = nested(value, key);
    fields.optional("columns", target.columns);
    fields.optional("rows", target.rows);
    fields.finish();
  }
  void read(Json& value, const std::string& key, File& target) const {
    Fields fields = nested(value, key);
    fields.required("path", target.path);
    fields.encoded_bytes(target.content);
    fields.optional("mode", target.mode);
    // So that one result's files can be the next request's.
    fields.find("size");
    fields.find("mime_type");
    fields.finish();
  }

  Json& object_;
  std::string path_;
  Attachments attachments_;
  std::vector<std::string_view> known_;
  std::string missing_;
};

}  // namespace sandhost::detail
