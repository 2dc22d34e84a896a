#include "openshell/codec.hpp"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <sandhost/plugin.hpp>

#include <algorithm>
#include <array>

#include "messages.hpp"

namespace sandhost::bundled::openshell {
namespace {

using plugin::Error;
using protozero::pbf_wire_type;

const Json& table_of(GatewayProtocol protocol, const std::string& type) {
  const auto with_common = [](std::string_view own) {
    Json all = Json::parse(kCommonMessages);
    all.merge_patch(Json::parse(own));
    return all;
  };
  static const std::array<Json, 2> kTables{with_common(kOldMessages), with_common(kNewMessages)};
  return kTables.at(static_cast<size_t>(protocol)).at(type);
}

void write_one(GatewayProtocol protocol, protozero::pbf_writer& out, uint32_t number,
               const std::string& type, const Json& value) {
  if (type == "string") return out.add_string(number, value.get_ref<const std::string&>());
  if (type == "int") return out.add_int64(number, value.get<int64_t>());
  if (type == "bool") return out.add_bool(number, value.get<bool>());
  if (type == "double") return out.add_double(number, value.get<double>());
  if (value.is_string())
    return out.add_enum(number, table_of(protocol, type).at(value.get<std::string>()));
  out.add_message(number, encode(protocol, type, value));
}

// protozero checks a field's wire type only with an assertion, so bad input must be caught here.
void require_wire_type(const protozero::pbf_reader& in, pbf_wire_type wanted) {
  if (in.wire_type() != wanted) throw protozero::unknown_pbf_wire_type_exception();
}

std::string_view read_bytes(protozero::pbf_reader& in) {
  require_wire_type(in, pbf_wire_type::length_delimited);
  const protozero::data_view view = in.get_view();
  return {view.data(), view.size()};
}

Json read_one(GatewayProtocol protocol, protozero::pbf_reader& in, const std::string& type) {
  if (type == "string") return read_bytes(in);
  if (type != "int") return decode(protocol, type, read_bytes(in));
  require_wire_type(in, pbf_wire_type::varint);
  return in.get_int64();
}

// Reads one entry of a map. Every map that the plugin reads has strings for its values.
void read_entry(std::string_view bytes, Json& map) {
  std::array<std::string, 2> parts;
  for (protozero::pbf_reader in(bytes.data(), bytes.size()); in.next();) {
    // The tag is used first, because reading the value resets it.
    std::string& part = parts.at(in.tag() == 1 ? 0 : 1);
    part = read_bytes(in);
  }
  map[parts[0]] = parts[1];
}

Json as_value(const Json& value) {
  if (value.is_object()) return {{"struct_value", as_struct(value)}};
  if (value.is_string()) return {{"string_value", value}};
  if (value.is_boolean()) return {{"bool_value", value}};
  if (value.is_number()) return {{"number_value", value}};
  if (value.is_null()) return {{"null_value", 0}};
  Json values = Json::array();
  for (const Json& each : value) values.push_back(as_value(each));
  return {{"list_value", {{"values", values}}}};
}

}  // namespace

const char* name_of(GatewayProtocol protocol) {
  return protocol == GatewayProtocol::v0_0 ? "0.0" : "0.1";
}

std::string encode(GatewayProtocol protocol, const std::string& type, const Json& message) {
  const Json& fields = table_of(protocol, type);
  std::string bytes;
  protozero::pbf_writer out(bytes);
  for (const auto& [key, value] : message.items()) {
    if (!fields.contains(key)) {
      throw Error(SANDHOST_REFUSED, "the gateway's protocol, " + std::string(name_of(protocol)) +
                                        ", has no `" + key +
                                        "`; take that out, or upgrade the gateway");
    }
    const uint32_t number = fields[key][0];
    const std::string kind = fields[key][1];
    if (kind[0] == '*') {
      for (const Json& each : value) write_one(protocol, out, number, kind.substr(1), each);
    } else if (kind[0] == '%') {
      for (const auto& [name, each] : value.items()) {
        protozero::pbf_writer entry(out, number);
        entry.add_string(1, name);
        write_one(protocol, entry, 2, kind.substr(1), each);
      }
    } else {
      write_one(protocol, out, number, kind.substr(kind[0] == '>' ? 1 : 0), value);
    }
  }
  return bytes;
}

Json decode(GatewayProtocol protocol, const std::string& type, std::string_view bytes) try {
  const Json& fields = table_of(protocol, type);
  Json message = Json::object();
  for (protozero::pbf_reader in(bytes.data(), bytes.size()); in.next();) {
    const auto field = std::find_if(fields.begin(), fields.end(),
                                    [&](const Json& each) { return each[0] == in.tag(); });
    const std::string kind = field == fields.end() ? "" : (*field)[1].get<std::string>();
    if (kind.empty() || kind[0] == '>') {
      in.skip();
    } else if (kind[0] == '*') {
      message[field.key()].push_back(read_one(protocol, in, kind.substr(1)));
    } else if (kind[0] == '%') {
      read_entry(read_bytes(in), message[field.key()]);
    } else {
      message[field.key()] = read_one(protocol, in, kind);
    }
  }
  return message;
} catch (const protozero::exception&) {
  throw Error(SANDHOST_MISCONFIGURED, "the gateway's answer is not a " + type + " of protocol " +
                                          name_of(protocol) +
                                          "; check the options `endpoint` and `protocol`");
}

Json as_struct(const Json& object) {
  Json fields = Json::object();
  for (const auto& [key, value] : object.items()) fields[key] = as_value(value);
  return {{"fields", fields}};
}

}  // namespace sandhost::bundled::openshell
