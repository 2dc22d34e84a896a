#include "store/manifest.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <optional>
#include <stdexcept>

#include "base/error_text.hpp"
#include "text/json_number.hpp"
#include "text/percent.hpp"
#include "tree/hasher.hpp"

namespace sandhost::detail {
namespace {

using nlohmann::json;

constexpr std::string_view kManifestHeading = "sandhost save ";

// Each of these lists a struct's keys once, for both directions.
void stored_keys(auto& self, auto& io, const Limits* /*type*/) {
  io("memory", self.memory)("cpus", self.cpus)("processes", self.processes)("disk", self.disk);
  io("output", self.output)("gpus", self.gpus)("cpu_time_ms", self.cpu_time);
}

void stored_keys(auto& self, auto& io, const Layer* /*type*/) {
  io("area", self.area)("file", self.file)("bytes", self.bytes)("checksum", self.checksum);
}

void stored_keys(auto& self, auto& io, const Manifest* /*type*/) {
  auto& session = self.session;
  auto& settings = session.settings;
  io("client", session.client)("name", session.name)("opening", session.opening);
  io("language", settings.language)("backend", settings.backend)("is_routed", settings.is_routed);
  io("limits", settings.limits)("env", settings.env)("labels", settings.labels);
  io("image", settings.image);
  io("last_backend", session.last_backend)("workspace", session.workspace);
  io("disk_limit", session.disk_limit);
  io("has_folder", session.has_folder)("reseeds", session.reseeds);
  io("retention_ms", session.retention)("notes", session.notes);
  io("saved_ms", self.saved_ms)("layers", self.layers);
}

// Names and values may hold any bytes, and JSON holds only UTF-8, so text is percent-encoded.
struct ManifestWriter {
  static std::string escape(std::string_view text) {
    return text::percent_encode(text, " !#$&'()*+,-./:;<=>?@[]^_`{|}~");
  }

  template <class T>
  static json write(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      return value;
    } else if constexpr (std::is_same_v<T, std::string>) {
      return escape(value);
    } else if constexpr (std::is_same_v<T, Duration>) {
      return value.count();
    } else if constexpr (kIsOptional<T>) {
      return value ? write(*value) : json();
    } else if constexpr (kIsList<T>) {
      json items = json::array();
      for (const auto& item : value) items.push_back(write(item));
      return items;
    } else if constexpr (std::is_same_v<T, Dictionary>) {
      json entries = json::object();
      for (const auto& [key, item] : value) entries[escape(key)] = escape(item);
      return entries;
    } else {
      ManifestWriter members;
      stored_keys(value, members, &value);
      return std::move(members.object);
    }
  }

  ManifestWriter& operator()(const char* key, const auto& value) {
    object[key] = write(value);
    return *this;
  }

  json object = json::object();
};

struct ManifestReader {
  static std::string unescape(const std::string& text) {
    return text::percent_decode(text).value_or(text);
  }

  template <class T>
  static void read(const json& from, T& value) {
    if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, bool>) {
      from.get_to(value);
    } else if constexpr (std::is_integral_v<T>) {
      const std::optional<T> number = text::whole_number<T>(from);
      if (!number) throw std::range_error("not a whole number in range");
      value = *number;
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = unescape(from.get<std::string>());
    } else if constexpr (std::is_same_v<T, Duration>) {
      Duration::rep count = 0;
      read(from, count);
      value = Duration(count);
    } else if constexpr (kIsOptional<T>) {
      if (!from.is_null()) read(from, value.emplace());
    } else if constexpr (kIsList<T>) {
      for (const json& item : from) read(item, value.emplace_back());
    } else if constexpr (std::is_same_v<T, Dictionary>) {
      for (const auto& entry : from.items()) read(entry.value(), value[unescape(entry.key())]);
    } else {
      ManifestReader members{from};
      stored_keys(value, members, &value);
    }
  }

  ManifestReader& operator()(const char* key, auto& value) {
    // An optional key may be newer than the save.
    if (!kIsOptional<std::remove_reference_t<decltype(value)>> || object.contains(key)) {
      read(object.at(key), value);
    }
    return *this;
  }

  const json& object;
};

std::string heading_of(std::string_view body) {
  return fmt::format("{}{} {:016x}\n", kManifestHeading, kStoreFormat, tree::Hasher::of(body));
}

}  // namespace

uint64_t Manifest::bytes() const {
  uint64_t total = 0;
  for (const Layer& layer : layers) total += layer.bytes;
  return total;
}

std::string encode_manifest(const Manifest& manifest) {
  const std::string body = ManifestWriter::write(manifest).dump(1) + "\n";
  return heading_of(body) + body;
}

Manifest decode_manifest(std::string_view text, const std::string& path) {
  if (text.starts_with(kManifestHeading))
    check_store_format(to_number(text.substr(kManifestHeading.size())), path);
  const std::string_view body = text.substr(text.find('\n') + 1);
  if (!text.starts_with(heading_of(body))) throw damaged_save(path, "does not match its checksum");
  Manifest manifest;
  try {
    ManifestReader::read(json::parse(body), manifest);
  } catch (const json::exception&) {
    throw damaged_save(path, "is not a valid manifest");
  } catch (const std::range_error&) {
    throw damaged_save(path, "has a number that does not fit its key");
  }
  for (const Layer& layer : manifest.layers) {
    if (!layer.file.ends_with(".layer") ||
        layer.file.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
      throw damaged_save(path, "names a file that is not a layer");
  }
  return manifest;
}

Error damaged_save(const std::string& path, std::string_view why) {
  return {ErrorCode::bad_store,
          fmt::format("the save is damaged: {} {}; restore its folder from a backup, or delete it",
                      path, why)};
}

void check_store_format(uint64_t format, const std::string& path) {
  if (format <= kStoreFormat) return;
  throw Error(
      ErrorCode::bad_store,
      fmt::format("{} has format {}, and this release reads only up to {}; upgrade sandhost", path,
                  format, kStoreFormat));
}

}  // namespace sandhost::detail
