// Writes any struct that describes its fields (see <sandhost/fields.hpp>) as JSON.
#include <sandhost/text.hpp>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "base/json.hpp"
#include "description/c_api_json.hpp"

namespace sandhost {
namespace {

using OrderedJson = nlohmann::ordered_json;

std::string one_line(const OrderedJson& json) {
  return json.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

double rounded_milliseconds(Elapsed time) {
  return std::round(time.count() * 1000) / 1000;
}

// Returns whether a sparse field with this value is left out.
template <class T>
bool is_blank(const T& value) {
  if constexpr (requires { value.empty(); }) {
    return value.empty();
  } else if constexpr (kIsOptional<T>) {
    return !value.has_value();
  } else if constexpr (std::is_same_v<T, Elapsed>) {
    return rounded_milliseconds(value) == 0;
  } else if constexpr (Described<T>) {
    return false;
  } else {
    return value == T{};
  }
}

// As in a notebook, data of a JSON type is embedded as JSON and not as text.
OrderedJson display_data(const std::string& mime_type, const std::string& data) {
  try {
    return mime_type.ends_with("json") ? OrderedJson(detail::parse_json(data)) : OrderedJson(data);
  } catch (const Error&) {
    return data;
  }
}

// Has one overload of write() for each type that a field can have.
class JsonWriter {
 public:
  explicit JsonWriter(Bytes bytes) : bytes_(bytes) {}

  template <Described T>
  OrderedJson write(const T& record) const {
    OrderedJson object = OrderedJson::object();
    // An ordered object copies its members when it grows. A flattened field takes two.
    size_t count = 1;
    T::fields(record, [&](const Field&, const auto&) { ++count; });
    object.get_ref<OrderedJson::object_t&>().reserve(count);
    if constexpr (std::is_same_v<T, File>) {
      // The documented order has the size second, and it is written even if the bytes are not.
      object["path"] = nullptr;
      object["size"] = record.content.size();
    }
    T::fields(record, [&](const Field& field, const auto& value) { add(object, field, value); });
    return object;
  }

  template <class T>
  OrderedJson write(const std::vector<T>& list) const {
    OrderedJson array = OrderedJson::array();
    for (const T& item : list) array.push_back(write(item));
    return array;
  }

  static OrderedJson write(const std::vector<Display>& displays) {
    OrderedJson array = OrderedJson::array();
    for (const Display& display : displays) {
      OrderedJson& bundle = array.emplace_back(OrderedJson::object());
      for (const auto& [type, data] : display) bundle[type] = display_data(type, data);
    }
    return array;
  }

  template <class T>
  OrderedJson write(const std::optional<T>& value) const {
    return value ? write(*value) : OrderedJson();
  }

  template <DescribedEnum T>
  static OrderedJson write(const T& value) {
    return enum_name(value);
  }

  template <class T>
    requires std::is_arithmetic_v<T>
  static OrderedJson write(const T& value) {
    return value;
  }

  static OrderedJson write(const std::string& text) { return text; }
  static OrderedJson write(const Dictionary& dictionary) { return dictionary; }
  static OrderedJson write(Elapsed time) { return rounded_milliseconds(time); }
  static OrderedJson write(ErrorCode code) { return error_info(code).name; }

 private:
  template <class T>
  void add(OrderedJson& object, const Field& field, const T& value) const {
    if (field.has(Field::bytes) && bytes_ == Bytes::omit) return;
    if (field.has(Field::sparse) && is_blank(value)) return;
    if constexpr (std::is_same_v<T, std::string>) {
      if (field.has(Field::flattened)) {
        object["base64"] = encode_base64(value);
        return;
      }
    }
    const bool is_null = field.has(Field::nullable) && is_blank(value);
    object[std::string(field.name)] = is_null ? OrderedJson() : write(value);
  }

  Bytes bytes_;
};

std::string json_line(const auto& value, Bytes bytes = Bytes::include) {
  return one_line(JsonWriter(bytes).write(value));
}

}  // namespace

std::string to_utf8(std::string bytes) {
  if (std::ranges::all_of(bytes, [](unsigned char c) { return c < 0x80; })) return bytes;
  return OrderedJson::parse(one_line(std::move(bytes)));
}

std::string to_json(const Result& result, Bytes bytes) {
  return json_line(result, bytes);
}

std::string to_json(const BackendReport& report) {
  return json_line(report);
}

std::string to_json(const Load& load) {
  return json_line(load);
}

std::string to_json(const Failure& failure) {
  return json_line(failure);
}

std::string to_json(const Chunk& chunk) {
  return one_line({{chunk.stream == Chunk::Stream::out ? "stdout" : "stderr", chunk.data}});
}

std::string detail::names_to_json(const std::vector<std::string>& names) {
  return json_line(names);
}

std::string detail::sync_report_to_json(const SyncReport& report) {
  return json_line(report);
}

std::string detail::sweeps_to_json(const std::vector<Sweep>& sweeps) {
  return json_line(sweeps);
}

std::string detail::reports_to_json(const std::vector<BackendReport>& reports) {
  return json_line(reports);
}

}  // namespace sandhost
