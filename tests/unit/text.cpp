// Tests the parsers of text, JSON and frames, with examples and with seeded random input.
#include <random>

#include "protocol/protocol.hpp"
#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

std::string random_bytes(std::mt19937& random, size_t longest) {
  std::string bytes(random() % (longest + 1), '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

TEST(Units, Examples) {
  EXPECT_EQ(parse_duration("1m30s"), 90s);
  EXPECT_EQ(parse_duration(" 1.5 Minutes "), 90s);
  EXPECT_EQ(parse_duration("0.25"), 250ms);
  for (const char* text : {"512mb", "512Mi", "512 MiB", "0.5G", "536870912"})
    EXPECT_EQ(parse_size(text), 512U << 20);
  for (const char* text :
       {"", "-1", "s", "1x", "1 2", "nan", "inf", "1e999", "1m30", "99999999999999999999"}) {
    EXPECT_NE(error_from([&] { parse_duration(text); }), "") << text;
    EXPECT_NE(error_from([&] { parse_size(text); }), "") << text;
  }
}

TEST(Units, ANumberTimesItsUnit) {
  std::mt19937 random(2);
  for (int i = 0; i < 1000; ++i) {
    const auto count = static_cast<int64_t>(random() % 50000);
    const std::string number = std::to_string(count) + std::string(random() % 2, ' ');
    EXPECT_EQ(parse_duration(number + "h" + std::to_string(i) + "ms"),
              std::chrono::hours(count) + Duration(i));
    EXPECT_EQ(parse_size(number + "GiB"), static_cast<uint64_t>(count) << 30);
  }
}

TEST(Base64, RoundTripsAndRefusesTheRest) {
  std::mt19937 random(3);
  for (int i = 0; i < 1000; ++i) {
    const std::string bytes = random_bytes(random, 40);
    EXPECT_EQ(decode_base64(encode_base64(bytes)), bytes);
  }
  EXPECT_EQ(decode_base64("YSxi\nCg"), "a,b\n");
  for (const char* text : {"Y", "YS!i", "YQ==YQ=="})
    EXPECT_NE(error_from([&] { decode_base64(text); }), "") << text;
}

const char* const kWholeRequest =
    R"({"id": "a", "code": "c", "language": "bash", "backend": "b", "session": "s1",
  "timeout": "5s", "limits": {"memory": "256MiB", "cpus": 0.5}, "stdin": "i", "env": {"N": 1}, "labels": {"l": "v"},
  "idempotent": true, "files": [{"path": "in.csv", "base64": "YSxiCg=="}]})";

TEST(Requests, EveryKeyIsRead) {
  const Request request = parse_request(kWholeRequest);
  EXPECT_EQ(request.id + request.code + request.language + request.backend + request.session +
                request.input,
            "acbashbs1i");
  EXPECT_EQ(request.timeout, 5s);
  EXPECT_EQ(request.limits, (Limits{.memory = 256 << 20, .cpus = 0.5}));
  EXPECT_EQ(request.env.at("N") + request.labels.at("l") + request.files.at(0).content, "1va,b\n");
  EXPECT_TRUE(request.idempotent);
}

TEST(Requests, AnErrorNamesTheKeyAndNeverQuotesTheCode) {
  const Dictionary errors{
      {R"({"cod": ""})", "unknown key 'cod'; did you mean 'code'?"},
      {"{}", "'code' is required"},
      {"[]", "JSON object"},
      {R"({"code": 1})", "'code' must be a string"},
      {R"({"code": "", "timeout": -1})", "'timeout': '-1' is not a duration"},
      {R"({"code": "", "limits": {"processes": -1}})", "'limits.processes' must be"},
      {R"({"code": "", "files": [{"path": "a", "base64": "!"}]})", "'files[0].base64'"},
      {R"({"code": "", "files": [{"path": "a"}]})", "is required"},
      {R"({"code": "hunter2)", "invalid JSON at byte"},
      {std::string(100000, '['), "nested"}};
  for (const auto& [json, message] : errors) {
    const std::string error = error_from([&text = json] { parse_request(text); });
    expect_contains(error, message);
    EXPECT_EQ(error.find("hunter2"), std::string::npos);
  }
}

TEST(Requests, DamageThrowsOnlyErrors) {
  std::mt19937 random(4);
  int refused = 0;
  for (int i = 0; i < 5000; ++i) {
    std::string damaged = kWholeRequest;
    damaged.replace(random() % damaged.size(), random() % 4, random_bytes(random, 2));
    refused += error_from([&] { parse_action(damaged); }).empty() ? 0 : 1;
  }
  EXPECT_GT(refused, 2500);
}

TEST(Results, HaveTheDocumentedShape) {
  EXPECT_EQ(
      to_json(Result{.id = "a",
                     .exit_code = 0,
                     .out = "42\n",
                     .files = {{"o.csv", "a", "text/csv", 0644}},
                     .backend = "b",
                     .isolation = "i",
                     .attempts = 1}),
      R"({"id":"a","status":"ok","exit_code":0,"stdout":"42\n","stderr":"","error":null,"displays":[],)"
      R"("files":[{"path":"o.csv","size":1,"mode":420,"mime_type":"text/csv","base64":"YQ=="}],"deleted":[],"backend":"b","isolation":"i","attempts":1,"duration_ms":0.0,)"
      R"("usage":{"cpu_ms":0.0,"peak_memory_bytes":0},"timing":{"queued_ms":0.0,"start_ms":0.0,"run_ms":0.0}})");
}

TEST(Frames, SurviveAnySplitting) {
  std::mt19937 random(5);
  for (int round = 0; round < 200; ++round) {
    std::vector<std::string> sent;
    std::vector<std::string> received;
    protocol::Buffer wire;
    protocol::Buffer incoming;
    for (uint32_t i = 0; i < 10; ++i) {
      wire.append_frame(i, protocol::Type::out, sent.emplace_back(random_bytes(random, 300)));
    }
    while (!wire.empty()) {
      const std::string_view piece = wire.bytes().substr(0, 1 + (random() % 200));
      incoming.append(piece);
      wire.consume(piece.size());
      while (const auto frame = incoming.take_frame()) received.emplace_back(frame->payload);
    }
    EXPECT_EQ(received, sent);
  }
}

TEST(Frames, AMessageCutShortIsMalformed) {
  const std::string whole = protocol::encode(
      protocol::Run{.language = {.command = {"a", "b"}}, .code = "code", .output_limit = 7});
  EXPECT_EQ(protocol::decode<protocol::Run>(whole).output_limit, 7U);
  for (size_t length = 0; length < whole.size(); ++length) {
    EXPECT_THROW(protocol::decode<protocol::Run>(whole.substr(0, length)), protocol::ProtocolError);
  }
}

using Validation = HostTest;

TEST_F(Validation, InputPastALimitIsRefusedBeforeAnySandboxIsMade) {
  configure({}, {}, false);
  const std::vector<std::pair<Action, std::string>> refused{
      {Request{.code = std::string((16 << 20) + 1, '#')}, "at most 16MiB"},
      {Request{.files = std::vector<File>(10001, File{"a"})}, "at most 10000 files"},
      {Request{.env = {{"A", std::string(200000, 'x')}}}, "128KiB"},
      {Request{.env = {{"A", std::string(1, '\0')}}}, "NUL"},
      {Request{.files = {{"a/", ""}}}, "does not name a file"},
      {Request{.files = {{.path = "a", .mode = 644}}}, "0644 is 420"},
      {Request{.language = "pyhton"}, "did you mean 'python'?"},
      {Request{.timeout = 0s}, "more than zero"},
      {Request{.limits = {.memory = 256}}, "at least 8MiB"},
      {Command{.session = "s"}, "needs a program"},
      {ReadFile{.path = "a"}, "needs a `session`"}};
  for (const auto& [action, cause] : refused) {
    expect_failure(Status::rejected, "BadRequest", cause, run(action));
  }
  EXPECT_TRUE(descendants().empty());
}

}  // namespace
}  // namespace sandhost::testing
