// Tests which keywords of JSON Schema the host enforces, and which it ignores.
#include "document/schema.hpp"

#include <sandhost/result.hpp>

#include <gtest/gtest.h>

#include <string>

namespace sandhost::detail {
namespace {

// Returns whether the YAML `value` passes as the value of a key whose schema is `rule`.
bool passes_schema(const std::string& rule, const std::string& value) {
  Node document = parse_document("it: " + value, {});
  try {
    apply_schema(document,
                 R"({"$defs": {"flag": {"type": "boolean"}}, "properties": {"it": )" + rule + "}}");
    return true;
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::bad_config) << error.what();
    return false;
  }
}

TEST(Schema, EachSupportedKeywordIsEnforced) {
  struct KeywordCase {
    const char* rule;
    const char* valid;
    const char* invalid;
  };
  for (const KeywordCase& each : {
           KeywordCase{R"({"$ref": "#/$defs/flag"})", "true", "1"},
           KeywordCase{R"({"type": "integer"})", "1", "1.5"},
           KeywordCase{R"({"format": "size"})", "1MiB", "big"},
           KeywordCase{R"({"prefixItems": [{"type": "integer"}]})", "[1, a]", "[a, 1]"},
           KeywordCase{R"({"enum": ["a"]})", "a", "b"},
           KeywordCase{R"({"type": "integer", "minimum": 2})", "2", "1"},
           KeywordCase{R"({"type": "integer", "maximum": 2})", "2", "3"},
           KeywordCase{R"({"items": {"type": "integer"}})", "[1]", "[a]"},
           KeywordCase{R"({"properties": {"a": {"type": "integer"}}})", "{a: 1}", "{a: b}"},
           KeywordCase{R"({"additionalProperties": false})", "{}", "{a: 1}"},
           KeywordCase{R"({"required": ["a"]})", "{a: 1}", "{b: 1}"},
       }) {
    EXPECT_TRUE(passes_schema(each.rule, each.valid)) << each.rule;
    EXPECT_FALSE(passes_schema(each.rule, each.invalid)) << each.rule;
  }
}

// A released plugin may have any keyword in its schema, and must keep loading.
TEST(Schema, AnUnknownKeywordOrFormatIsIgnored) {
  EXPECT_TRUE(passes_schema(R"({"type": "string", "pattern": "^a$", "maxLength": 1})", "other"));
  EXPECT_TRUE(passes_schema(R"({"type": "string", "format": "email"})", "other"));
}

}  // namespace
}  // namespace sandhost::detail
