// Tests that the field lists cover their structs, and that JSON follows the lists.
#include <sandhost/text.hpp>

#include <gtest/gtest.h>
#include <boost/pfr/tuple_size.hpp>
#include <nlohmann/json.hpp>

#include <set>
#include <string>

namespace sandhost {
namespace {

// Checks the struct that T is or holds, if any, and each struct within that one.
template <class T>
void expect_every_member_is_listed() {
  if constexpr (kIsOptional<T> || kIsList<T>) {
    expect_every_member_is_listed<typename T::value_type>();
  } else if constexpr (Described<T>) {
    const T record{};
    std::multiset<const void*> members;
    std::set<std::string_view> names;
    T::fields(record, [&]<class Member>(const Field& field, const Member& member) {
      members.insert(&member);
      names.insert(field.name);
      EXPECT_EQ(members.count(&member), 1U) << T::kName << " lists a member twice: " << field.name;
      expect_every_member_is_listed<Member>();
    });
    // Result::client and Tool::function are C++ objects, and have no form outside C++.
    const size_t unlisted = std::is_same_v<T, Result> || std::is_same_v<T, Tool> ? 1 : 0;
    EXPECT_EQ(names.size() + unlisted, boost::pfr::tuple_size_v<T>) << T::kName;
  }
}

TEST(Description, ListsEveryMemberOfEveryStruct) {
  for_each_action_type([]<class T>(std::type_identity<T>) { expect_every_member_is_listed<T>(); });
  expect_every_member_is_listed<Result>();
  expect_every_member_is_listed<BackendReport>();
  expect_every_member_is_listed<Client>();
  expect_every_member_is_listed<Load>();
  expect_every_member_is_listed<Sweep>();
}

TEST(Description, JsonTakesEveryFieldOfEveryAction) {
  const nlohmann::json examples{{"text", "a"},
                                {"identifier", 7},
                                {"path", "a"},
                                {"bytes", {{"base64", "YQ=="}}},
                                {"bool", true},
                                {"integer", 1},
                                {"number", 0.5},
                                {"size", "1KiB"},
                                {"duration", "1s"},
                                {"dictionary", {{"a", "b"}}},
                                {"record", nlohmann::json::object()}};
  const nlohmann::json actions = nlohmann::json::parse(describe_api()).at("actions");
  ASSERT_EQ(actions.size(), std::variant_size_v<Action>);
  for (const auto& [name, action] : actions.items()) {
    nlohmann::json given{{"action", name}};
    for (const nlohmann::json& field : action.at("fields")) {
      given[field.at("name").get<std::string>()] =
          field.contains("list") ? nlohmann::json::array()
                                 : examples.at(field.at("type").get<std::string>());
    }
    EXPECT_EQ(action_name(parse_action(given.dump())), name);
    given["no_such_field"] = 1;
    EXPECT_THROW(parse_action(given.dump()), Error) << name;
  }
}

// Gives a value to each field, so that JSON leaves out none of the sparse ones.
template <class T>
void fill_every_field(T& value) {
  if constexpr (kIsOptional<T>) {
    fill_every_field(value.emplace());
  } else if constexpr (kIsList<T>) {
    fill_every_field(value.emplace_back());
  } else if constexpr (Described<T>) {
    T::fields(value, [](const Field&, auto& member) { fill_every_field(member); });
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = "a";
  } else if constexpr (!std::is_same_v<T, Dictionary>) {
    value = static_cast<T>(1);
  }
}

TEST(Description, JsonGivesEveryFieldOfAResult) {
  Result result;
  fill_every_field(result);
  const auto json = nlohmann::json::parse(to_json(result));
  std::set<std::string> written;
  for (const auto& [key, value] : json.items()) written.insert(key);
  std::set<std::string> listed;
  Result::fields(result, [&](const Field& field, const auto&) { listed.emplace(field.name); });
  EXPECT_EQ(written, listed);
  EXPECT_EQ(json.at("error").at("code"), "BadRequest");
  EXPECT_EQ(json.at("entries").at(0).at("kind"), "directory");
}

TEST(ErrorTable, NamesLeadBackToTheirCodes) {
  for (const ErrorInfo& row : kErrorTable) EXPECT_EQ(error_code_named(row.name), row.code);
}

TEST(ErrorTable, AnExceptionInTheCodeIsNeverOurs) {
  const Result raised{.status = Status::error, .error = Failure{.name = "SessionLost"}};
  EXPECT_FALSE(nlohmann::json::parse(to_json(raised)).at("error").contains("code"));
  EXPECT_EQ(Error(*raised.error, raised.status).code(), ErrorCode::other);
}

}  // namespace
}  // namespace sandhost
