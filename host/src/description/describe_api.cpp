// Turns the field lists of the actions and results, and the table of errors, into one JSON
// document.
#include <sandhost/text.hpp>

#include <nlohmann/json.hpp>

#include <array>
#include <utility>

namespace sandhost {
namespace {

// The flags that are copied into the document. The others choose a field's `type`.
constexpr std::array<std::pair<Field::Flag, const char*>, 6> kListedFlags{{
    {Field::required, "required"},
    {Field::upload, "upload"},
    {Field::flattened, "flattened"},
    {Field::nullable, "nullable"},
    {Field::sparse, "sparse"},
    {Field::in_process, "in_process"},
}};

constexpr std::array kRetryNames{"nothing", "same_backend", "other_server"};

// Builds the document that describe_api() returns.
class ApiDescriber {
 public:
  using Node = nlohmann::ordered_json;

  ApiDescriber() {
    for_each_action_type([this]<class T>(std::type_identity<T>) {
      Node action{{"fields", fields_of<T>()}, {"in_process", InProcessAction<T>}};
      document_["actions"][std::string(T::kName)] = std::move(action);
    });
    add_record<Result>();
    add_record<BackendReport>();
    add_record<Load>();
    add_record<Sweep>();
    for (const ErrorInfo& row : kErrorTable) {
      if (row.code != ErrorCode::other) add_error(row);
    }
  }

  std::string text() const { return document_.dump(); }

 private:
  template <Described T>
  Node fields_of() {
    Node fields = Node::array();
    const T defaults{};
    T::fields(defaults, [&]<class Member>(const Field& field, const Member&) {
      Node entry{{"name", field.name}};
      add_type<Member>(field, entry);
      for (const auto& [flag, name] : kListedFlags) {
        if (field.has(flag)) entry[name] = true;
      }
      fields.push_back(std::move(entry));
    });
    return fields;
  }

  // A record is added after the records that its fields refer to.
  template <Described T>
  void add_record() {
    Node record{{"fields", fields_of<T>()}};
    document_["records"][std::string(T::kName)] = std::move(record);
  }

  template <class T>
  void add_type(const Field& field, Node& entry) {
    if constexpr (std::is_same_v<T, std::vector<Display>>) {
      entry["type"] = "display";
      entry["list"] = true;
    } else if constexpr (kIsOptional<T> || kIsList<T>) {
      add_type<typename T::value_type>(field, entry);
      entry[kIsList<T> ? "list" : "optional"] = true;
    } else if constexpr (Described<T>) {
      add_record<T>();
      entry["type"] = "record";
      entry["of"] = T::kName;
    } else if constexpr (DescribedEnum<T>) {
      document_["enums"][std::string(EnumNames<T>::kName)] = EnumNames<T>::kValues;
      entry["type"] = "enum";
      entry["of"] = EnumNames<T>::kName;
    } else {
      entry["type"] = scalar_type<T>(field);
    }
  }

  template <class T>
  static const char* scalar_type(const Field& field) {
    if constexpr (std::is_same_v<T, std::string>) {
      if (field.has(Field::bytes)) return "bytes";
      if (field.has(Field::path)) return "path";
      return field.has(Field::identifier) ? "identifier" : "text";
    } else if constexpr (std::is_same_v<T, bool>) {
      return "bool";
    } else if constexpr (std::is_integral_v<T>) {
      return field.has(Field::size) ? "size" : "integer";
    } else if constexpr (std::is_same_v<T, double> || std::is_same_v<T, Elapsed>) {
      return "number";
    } else if constexpr (std::is_same_v<T, Duration>) {
      return "duration";
    } else if constexpr (std::is_same_v<T, Dictionary>) {
      return "dictionary";
    } else {
      static_assert(std::is_same_v<T, ErrorCode>, "a field cannot have this type");
      return "error_code";
    }
  }

  void add_error(const ErrorInfo& row) {
    document_["errors"][std::string(row.name)] = {
        {"status", enum_name(row.status)},
        {"retry", kRetryNames.at(static_cast<size_t>(row.retry))},
        {"grpc", static_cast<int>(row.grpc)},
        {"python", row.python}};
  }

  Node document_ = Node::object();
};

}  // namespace

std::string describe_api() {
  return ApiDescriber().text();
}

}  // namespace sandhost
