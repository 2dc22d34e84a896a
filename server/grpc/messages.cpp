#include "grpc/messages.hpp"

#include <sandhost/text.hpp>

#include <algorithm>
#include <array>
#include <concepts>
#include <limits>
#include <optional>
#include <stdexcept>
#include <utility>
#include <variant>
#include <vector>

namespace sandhost::server {
namespace {

using ProtoField = google::protobuf::FieldDescriptor;
using ProtoMessage = google::protobuf::Message;

// tests/python/test_description.py checks that the proto has every field that is looked up.
const ProtoField* proto_field_named(const google::protobuf::Descriptor& type,
                                    std::string_view name) {
  const ProtoField* found = type.FindFieldByName(std::string(name));
  if (!found) throw std::logic_error("the proto lacks the field " + std::string(name));
  return found;
}

// Calls visit(field, proto_field, member) for each field of `record` that the proto has. Names are
// looked up only on the first call, which relies on each struct having one message type.
template <Described T>
void for_each_proto_field(T& record, const ProtoMessage& message, const auto& visit) {
  static const std::vector<const ProtoField*> kProtoFields = [&] {
    std::vector<const ProtoField*> found;
    T::fields(record, [&](const Field& field, const auto&) {
      if (field.has(Field::in_process)) return;
      found.push_back(proto_field_named(*message.GetDescriptor(), field.name));
    });
    return found;
  }();
  auto next = kProtoFields.begin();
  T::fields(record, [&](const Field& field, auto& member) {
    if (!field.has(Field::in_process)) visit(field, *next++, member);
  });
}

// Returns the proto's number for each value of an enum. The proto's name for a value is the C++
// name in capitals, after a prefix such as STATUS_. A value that the proto lacks gets zero.
template <DescribedEnum T>
auto proto_numbers(const google::protobuf::EnumDescriptor& type) {
  constexpr auto& kNames = EnumNames<T>::kValues;
  std::array<int, kNames.size()> numbers{};
  std::string prefix(type.value(0)->name());
  prefix.erase(prefix.rfind('_') + 1);
  std::ranges::transform(kNames, numbers.begin(), [&](std::string name) {
    for (char& c : name) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
    const auto* value = type.FindValueByName(prefix + name);
    return value ? value->number() : 0;
  });
  return numbers;
}

// Moves the fields of one message into a struct. It has one overload of read() for each type that
// a field can have.
class ProtoReader {
 public:
  // `prefix` is the message's path for errors, such as "limits.".
  explicit ProtoReader(ProtoMessage& message, std::string prefix = {})
      : message_(message), reflection_(*message.GetReflection()), prefix_(std::move(prefix)) {}

  template <Described T>
  void read_all(T& target) {
    for_each_proto_field(target, message_,
                         [this](const Field& field, const ProtoField* from, auto& member) {
                           if (from->has_presence() && !reflection_.HasField(message_, from))
                             return;
                           read(field, from, member);
                         });
  }

 private:
  [[noreturn]] void reject(const Field& field, const std::string& why) const {
    throw Error(ErrorCode::bad_request, "'" + prefix_ + std::string(field.name) + "'" + why);
  }

  auto parse_text(const Field& field, const ProtoField* from, auto parse) const {
    try {
      return parse(reflection_.GetString(message_, from));
    } catch (const Error& error) {
      reject(field, std::string(": ") + error.what());
    }
  }

  // An empty string leaves the member's default, as an absent key does in JSON.
  void read(const Field& /*field*/, const ProtoField* from, std::string& target) {
    std::string scratch;
    const std::string& text = reflection_.GetStringReference(message_, from, &scratch);
    // Reflection has no mutable getter for strings. The cast is sound, because the message is not
    // const and owns every string of its that is not empty.
    if (!text.empty()) target = std::move(const_cast<std::string&>(text));
  }

  void read(const Field& /*field*/, const ProtoField* from, bool& target) {
    target = reflection_.GetBool(message_, from);
  }

  void read(const Field& /*field*/, const ProtoField* from, double& target) {
    target = reflection_.GetDouble(message_, from);
  }

  template <std::integral T>
  void read(const Field& field, const ProtoField* from, T& target) {
    const auto assign = [&](auto number) {
      if (!std::in_range<T>(number)) {
        reject(field, " must be at most " + std::to_string(std::numeric_limits<T>::max()));
      }
      target = static_cast<T>(number);
    };
    switch (from->cpp_type()) {
      case ProtoField::CPPTYPE_STRING: return assign(parse_text(field, from, parse_size));
      case ProtoField::CPPTYPE_INT32: return assign(reflection_.GetInt32(message_, from));
      case ProtoField::CPPTYPE_INT64: return assign(reflection_.GetInt64(message_, from));
      case ProtoField::CPPTYPE_UINT32: return assign(reflection_.GetUInt32(message_, from));
      default: return assign(reflection_.GetUInt64(message_, from));
    }
  }

  void read(const Field& field, const ProtoField* from, Duration& target) {
    target = parse_text(field, from, parse_duration);
  }

  void read(const Field& /*field*/, const ProtoField* from, Elapsed& target) {
    target = Elapsed(reflection_.GetDouble(message_, from));
  }

  void read(const Field& /*field*/, const ProtoField* from, ErrorCode& target) {
    target = error_code_named(reflection_.GetString(message_, from));
  }

  template <DescribedEnum T>
  void read(const Field& field, const ProtoField* from, T& target) {
    static const auto kNumbers = proto_numbers<T>(*from->enum_type());
    const auto found = std::ranges::find(kNumbers, reflection_.GetEnumValue(message_, from));
    if (found == kNumbers.end() || *found == 0) reject(field, " has an unknown value");
    target = static_cast<T>(found - kNumbers.begin());
  }

  void read(const Field& /*field*/, const ProtoField* from, std::vector<Display>& target) {
    for (int i = 0, count = reflection_.FieldSize(message_, from); i < count; ++i) {
      const auto& display = reflection_.GetRepeatedMessage(message_, from, i);
      const auto& data = static_cast<const v1::Display&>(display).data();
      target.emplace_back(data.begin(), data.end());
    }
  }

  // Reflection presents a map as a list of messages, each with a key and a value.
  void read(const Field& /*field*/, const ProtoField* from, Dictionary& target) {
    for (int i = 0, count = reflection_.FieldSize(message_, from); i < count; ++i) {
      const ProtoMessage& entry = reflection_.GetRepeatedMessage(message_, from, i);
      const auto& type = *from->message_type();
      target.emplace(entry.GetReflection()->GetString(entry, type.map_key()),
                     entry.GetReflection()->GetString(entry, type.map_value()));
    }
  }

  void read(const Field& /*field*/, const ProtoField* from, std::vector<std::string>& target) {
    for (int i = 0, count = reflection_.FieldSize(message_, from); i < count; ++i) {
      target.push_back(reflection_.GetRepeatedString(message_, from, i));
    }
  }

  template <class T>
  void read(const Field& field, const ProtoField* from, std::optional<T>& target) {
    read(field, from, target.emplace());
  }

  template <Described T>
  void read(const Field& field, const ProtoField* from, T& target) {
    nested(field, *reflection_.MutableMessage(&message_, from)).read_all(target);
  }

  template <Described T>
  void read(const Field& field, const ProtoField* from, std::vector<T>& target) {
    for (int i = 0, count = reflection_.FieldSize(message_, from); i < count; ++i) {
      nested(field, *reflection_.MutableRepeatedMessage(&message_, from, i))
          .read_all(target.emplace_back());
    }
  }

  ProtoReader nested(const Field& field, ProtoMessage& message) const {
    return ProtoReader(message, prefix_ + std::string(field.name) + ".");
  }

  ProtoMessage& message_;
  const google::protobuf::Reflection& reflection_;
  std::string prefix_;
};

// Moves the fields of a struct into one message. It has one overload of write() for each type that
// a field can have.
class ProtoWriter {
 public:
  // A parser refuses a whole message for text that is not UTF-8. Such text from a sandbox is
  // repaired, but in an action that would change what the caller asked for.
  enum class BadText : bool { repair, reject };

  ProtoWriter(ProtoMessage& message, BadText bad_text)
      : message_(message), reflection_(*message.GetReflection()), bad_text_(bad_text) {}

  template <Described T>
  void write_all(T& record) {
    for_each_proto_field(
        record, message_,
        [&](const Field& field, const ProtoField* to, auto& value) { write(field, to, value); });
  }

 private:
  std::string valid_text(const Field& field, std::string text) const {
    if (bad_text_ == BadText::repair) return to_utf8(std::move(text));
    if (to_utf8(text) == text) return text;
    throw Error(
        ErrorCode::bad_request,
        "'" + std::string(field.name) +
            "' is not UTF-8, which a server needs; convert it, or send the bytes in a file");
  }

  void write(const Field& field, const ProtoField* to, std::string& value) {
    if (value.empty()) return;
    if (!field.has(Field::bytes)) value = valid_text(field, std::move(value));
    reflection_.SetString(&message_, to, std::move(value));
  }

  void write(const Field& /*field*/, const ProtoField* to, bool& value) {
    if (value || to->has_presence()) reflection_.SetBool(&message_, to, value);
  }

  template <class T>
    requires std::is_arithmetic_v<T>
  void write(const Field& /*field*/, const ProtoField* to, T& value) {
    if (value == 0 && !to->has_presence()) return;
    switch (to->cpp_type()) {
      case ProtoField::CPPTYPE_STRING:
        return reflection_.SetString(&message_, to, std::to_string(value));
      case ProtoField::CPPTYPE_INT32: return reflection_.SetInt32(&message_, to, value);
      case ProtoField::CPPTYPE_INT64: return reflection_.SetInt64(&message_, to, value);
      case ProtoField::CPPTYPE_UINT32:
        return reflection_.SetUInt32(&message_, to, std::min<uint64_t>(value, UINT32_MAX));
      case ProtoField::CPPTYPE_UINT64: return reflection_.SetUInt64(&message_, to, value);
      default: return reflection_.SetDouble(&message_, to, value);
    }
  }

  void write(const Field& /*field*/, const ProtoField* to, Duration& value) {
    reflection_.SetString(&message_, to, std::to_string(value.count()) + "ms");
  }

  void write(const Field& /*field*/, const ProtoField* to, Elapsed& value) {
    reflection_.SetDouble(&message_, to, value.count());
  }

  void write(const Field& /*field*/, const ProtoField* to, ErrorCode& value) {
    reflection_.SetString(&message_, to, std::string(error_info(value).name));
  }

  template <DescribedEnum T>
  void write(const Field& /*field*/, const ProtoField* to, T& value) {
    static const auto kNumbers = proto_numbers<T>(*to->enum_type());
    reflection_.SetEnumValue(&message_, to, kNumbers.at(static_cast<size_t>(value)));
  }

  void write(const Field& field, const ProtoField* to, Dictionary& dictionary) {
    for (auto& [key, value] : dictionary) {
      ProtoMessage* entry = reflection_.AddMessage(&message_, to);
      const auto& type = *to->message_type();
      entry->GetReflection()->SetString(entry, type.map_key(), valid_text(field, key));
      entry->GetReflection()->SetString(entry, type.map_value(),
                                        valid_text(field, std::move(value)));
    }
  }

  // Displays can be large, and a map that is filled by reflection is copied when it is sent.
  void write(const Field& /*field*/, const ProtoField* to, std::vector<Display>& displays) {
    for (Display& display : displays) {
      auto& data =
          *static_cast<v1::Display*>(reflection_.AddMessage(&message_, to))->mutable_data();
      for (auto& [mime_type, text] : display) data[to_utf8(mime_type)] = to_utf8(std::move(text));
    }
  }

  void write(const Field& field, const ProtoField* to, std::vector<std::string>& list) {
    for (std::string& text : list) {
      reflection_.AddString(&message_, to, valid_text(field, std::move(text)));
    }
  }

  template <class T>
  void write(const Field& field, const ProtoField* to, std::optional<T>& value) {
    if (value) write(field, to, *value);
  }

  template <Described T>
  void write(const Field& /*field*/, const ProtoField* to, T& record) {
    ProtoWriter(*reflection_.MutableMessage(&message_, to), bad_text_).write_all(record);
  }

  template <Described T>
  void write(const Field& /*field*/, const ProtoField* to, std::vector<T>& list) {
    for (T& record : list) {
      ProtoWriter(*reflection_.AddMessage(&message_, to), bad_text_).write_all(record);
    }
  }

  ProtoMessage& message_;
  const google::protobuf::Reflection& reflection_;
  BadText bad_text_;
};

}  // namespace

Action take_action(v1::Start& start) {
  Action action;
  bool is_known = false;
  for_each_action_type([&]<class T>(std::type_identity<T>) {
    if constexpr (!InProcessAction<T>) {
      static const ProtoField* const kField = proto_field_named(*v1::Start::descriptor(), T::kName);
      if (kField->number() != start.action_case()) return;
      is_known = true;
      ProtoReader(*v1::Start::GetReflection()->MutableMessage(&start, kField))
          .read_all(action.emplace<T>());
    }
  });
  if (!is_known) {
    throw Error(ErrorCode::bad_request,
                "the first message must be a `start`, with an action that this server knows");
  }
  return action;
}

v1::Result to_message(Result result) {
  v1::Result message;
  ProtoWriter(message, ProtoWriter::BadText::repair).write_all(result);
  return message;
}

v1::Backend to_message(const BackendReport& report) {
  v1::Backend message;
  BackendReport copy = report;
  ProtoWriter(message, ProtoWriter::BadText::repair).write_all(copy);
  return message;
}

v1::Start to_start(Action action) {
  v1::Start start;
  const auto write = [&]<class T>(T& each) {
    if constexpr (InProcessAction<T>) {
      throw Error(ErrorCode::bad_request, "a server does not do `" + std::string(T::kName) + "`");
    } else {
      const ProtoField* field = proto_field_named(*v1::Start::descriptor(), T::kName);
      ProtoWriter(*v1::Start::GetReflection()->MutableMessage(&start, field),
                  ProtoWriter::BadText::reject)
          .write_all(each);
    }
  };
  std::visit(write, action);
  return start;
}

Result take_result(v1::Result& message) {
  Result result;
  ProtoReader(message).read_all(result);
  return result;
}

BackendReport take_report(v1::Backend& message) {
  BackendReport report;
  ProtoReader(message).read_all(report);
  return report;
}

grpc::StatusCode code_for(const Error& error) {
  if (error.status() == Status::unavailable) return grpc::StatusCode::UNAVAILABLE;
  return static_cast<grpc::StatusCode>(error_info(error.code()).grpc);
}

}  // namespace sandhost::server
