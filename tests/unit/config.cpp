// Tests how a config is found and read, and what its errors say.
#include <random>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

class Config : public HostTest {
 protected:
  std::string check(const std::string& text) {
    const std::string file = scratch().write("c.yaml", text);
    return error_from([&] { check_config({.config_file = file}); });
  }
};

TEST_F(Config, AnErrorGivesFileLineKeyAndTheNearestName) {
  const Dictionary errors{
      {"timeout: 5s\ntimout: 1", "c.yaml:2: timout: unknown key; did you mean 'timeout'?"},
      {"{\n\"limits\": {\n\"memroy\": 1}}",
       "c.yaml:3: limits.memroy: unknown key; did you mean 'memory'?"},
      {"backends:\n  local:\n    options:\n      prelod: [a]",
       ":4: backends.local.options.prelod: unknown key; did you mean 'preload'?"},
      {"backends: {local: {options: {isolation: landlok}}}", "did you mean 'landlock'?"},
      {"\ndefault_backend: locl",
       ":2: default_backend: there is no backend 'locl'; did you mean 'local'?"},
      {"backends: {local: {fallback: [local]}}", "itself"},
      {"backends: {a: {plugin: local}, b: {plugin: local}}", "default_backend"},
      {"routes: [{when: {language: pyton}, backend: local}]", "did you mean 'python'?"},
      {"routes: [{when: {}}]", "'backend' is required"},
      {"# old line ends\rtimout: 1", "c.yaml:2: timout"},
      {"backends: {local: {python: x}}", "it belongs under 'options'"},
      {"backends: {strict: {pool: 1}}", "needs a `plugin` key"},
      {"timeout: soon", "'soon' is not a duration"},
      {"timeout: 0", "at least 1ms"},
      {"timeout: 2h", "max_timeout"},
      {"timeout:", "needs a value"},
      {"timeout: [1]", "one value"},
      {"limits: {memory: 512}", "at least 8MiB"},
      {"retry: {attempts: 1.5}", "whole number"},
      {"plugin_paths: /a", "must be a list"},
      {"timeout: 1\ntimeout: 2", ":2: timeout: this key appears twice"},
      {"timeout: 1\n---\ntimeout: 2", "second document"},
      {"env: {'A=B': c}", "not a name"},
      {"policy: p.yaml", "p.yaml: No such file"},
      {"credentials: {T: {endpoints: [a.example]}}", "either an `env` or a `file`"},
      {"credentials: {T: {env: T, endpoints: ['*.com']}}", "only its first label"},
      {"egress: {proxy: 'socks5://a:1'}", "must begin with http://"},
      {"limits: {memory", "not valid YAML"},
      {"- a", "must be a map"}};
  for (const auto& [text, message] : errors) expect_contains(check(text), message);
  expect_contains(error_from([] { const Host missing({.config_file = "/no/such.yaml"}); }),
                  "No such file");
  expect_contains(error_from([] { const Host slip({.options = "{frok: false}"}); }),
                  "did you mean 'fork'?");
}

TEST_F(Config, EveryKeyThatNamesABackendOrALanguageIsChecked) {
  const Dictionary errors{
      {"routes: [{backend: locl}]", ":1: routes[0].backend: there is no backend 'locl'"},
      {"backends: {local: {fallback: [locl]}}",
       ":1: backends.local.fallback[0]: there is no backend 'locl'"},
      {"server: {clients: {a: {token_env: T, backends: [local, locl]}}}",
       ":1: server.clients.a.backends[1]: there is no backend 'locl'; did you mean 'local'?"},
      {"warm_language: pyton", ":1: warm_language: unknown language 'pyton'"},
      {"backends: {local: {warm_language: ruby}}",
       ":1: backends.local.warm_language: unknown language 'ruby'"}};
  for (const auto& [text, message] : errors) expect_contains(check(text), message);
  EXPECT_EQ(check("warm_language: NodeJS"), "");
  EXPECT_EQ(check("{warm_language: ruby, languages: {ruby: {command: [ruby]}}}"), "");
}

TEST_F(Config, TakesWhatPeopleType) {
  for (const char* text :
       {"", "# nothing\n", "---\nbackends:\n",
        "\xEF\xBB\xBFtimeout: 30 s\r\nlimits:\r\n  memory: 512mb\r\n  disk: 512Mi\r\n",
        "{\n\t\"timeout\": 1.5,\n\t\"env\": {\"N\": 1}\n}",
        "backends:\n  local: &l {plugin: local, pool: 1}\n  b: {<<: *l, pool: 2}"}) {
    EXPECT_EQ(check(text), "") << text;
  }
}

TEST_F(Config, VastOnesAreRefused) {
  expect_contains(check(std::string(2 << 20, '#')), "at most 1MiB");
  expect_contains(check("a: " + std::string(100000, '[')), "nested");
  expect_contains(check("a: &a [*a]"), "nested");
  std::string bomb = "a0: &a0 [x, x]\n";
  for (int i = 1; i < 30; ++i) {
    const std::string previous = "*a" + std::to_string(i - 1);
    bomb += ("a" + std::to_string(i) + ": &a" + std::to_string(i) + " [")
                .append(previous)
                .append(", ")
                .append(previous) +
            "]\n";
  }
  expect_contains(check(bomb), "too many values");
  expect_contains(error_from([] { check_config({.config_file = "/dev/zero"}); }), "at most 1MiB");
}

TEST_F(Config, ComesFromTheArgumentThenTheVariableThenTheXdgFolder) {
  const auto source = [](const std::string& file) {
    return Host({.config_file = file, .warm = false})
        .run("import os; print(os.getenv('FROM'))")
        .out;
  };
  const std::string xdg = std::getenv("XDG_CONFIG_HOME");
  scratch().write("sandhost/config.yaml", "env: {FROM: xdg}");
  ::setenv("XDG_CONFIG_HOME", scratch().path().c_str(), 1);
  EXPECT_EQ(source(""), "xdg\n");
  ::setenv("SANDHOST_CONFIG", scratch().write("v.json", R"({"env": {"FROM": "variable"}})").c_str(),
           1);
  EXPECT_EQ(source(""), "variable\n");
  EXPECT_EQ(source(scratch().write("a.yaml", "env: {FROM: argument}")), "argument\n");
  ::unsetenv("SANDHOST_CONFIG");
  ::setenv("XDG_CONFIG_HOME", xdg.c_str(), 1);
}

TEST_F(Config, DamageGivesAnErrorThatNamesTheFileOrNone) {
  const std::string sound =
      "timeout: 30s\nretry: {attempts: 3, backoff: 200ms}\nlimits: {memory: 1GiB, cpus: 2}\n"
      "backends:\n  local: {plugin: local, pool: 4, options: {preload: [numpy]}}\n"
      "routes:\n  - {when: {labels: {trust: none}}, backend: local}\n";
  const std::string symbols("{}[]:,-&*!|>'\"#\n\t 09e.\xFF\0", 24);
  std::mt19937 random(1);
  for (int i = 0; i < 1000; ++i) {
    std::string damaged = sound;
    for (int edits = 0; edits <= i % 3; ++edits) {
      damaged.replace(random() % damaged.size(), random() % 3, 1,
                      symbols[random() % symbols.size()]);
    }
    if (const std::string error = check(damaged); !error.empty()) expect_contains(error, "c.yaml");
  }
}

}  // namespace
}  // namespace sandhost::testing
