// Tests JavaScript's modules, a cell's own environment, and TypeScript.
#include <map>

#include "support/language_test.hpp"

namespace sandhost::testing {
namespace {

using JavaScriptRuns = HostTest;
using JavaScriptCells = LanguageTest;
using TypeScriptRuns = HostTest;
using TypeScriptCells = LanguageTest;

std::map<std::string, std::string> module_files() {
  return {{"counter.js", "export let count = 0; export function add() { count++; }"},
          {"old.cjs", "module.exports = {old: true};"},
          {"node_modules/pack/package.json", R"({"type": "module", "exports": "./main.js"})"},
          {"node_modules/pack/main.js", "export default await Promise.resolve(7);"},
          {"shapes.ts", R"(export interface Shape { side: number }
export function area(shape: Shape): number {
  if (shape.side < 0) throw new RangeError('negative');
  return shape.side ** 2;
})"}};
}

Request with_modules(const std::string& language, const std::string& code) {
  Request request{.code = code, .language = language};
  for (const auto& [path, text] : module_files()) request.files.push_back({path, text});
  return request;
}

constexpr const char* kImports = R"(import {basename} from 'node:path'
import * as os from 'os'; import seven from 'pack';
import {
  count, // It changes.
  add as increase,
} from './counter.js';
export const text = `
import nothing from 'nowhere'`;
increase();
const {default: {old}} = await import('./old.cjs');
console.log(basename(import.meta.url), typeof os.cpus, seven, count, old, text.length);)";

TEST_F(JavaScriptRuns, AScriptMayBeAModule) {
  SKIP_UNLESS_INSTALLED("node");
  const Result result =
      expect_output("main.js function 7 1 true 30\n", run(with_modules("javascript", kImports)));
  EXPECT_EQ(result.err, "");
  EXPECT_TRUE(result.files.empty());
  const auto script = [&](const char* code) {
    return run(Request{.code = code, .language = "javascript"});
  };
  expect_output("undefined undefined 2 0\n", script(R"(await 0;
console.log(typeof require, typeof fs, process.argv.length, process.execArgv.length))"));
  expect_output("true undefined\n", script(R"(// This does not import anything.
console.log(require.main === module, typeof fs))"));
  expect_contains(expect_status(Status::error, script("import 'os';\nnull.x")).err, "main.js:2");
  EXPECT_EQ(script("await new Promise(() => {})").exit_code, 13);
}

TEST_F(JavaScriptCells, ImportedNamesLastThroughCellsAndSleep) {
  SKIP_UNLESS_INSTALLED("node");
  const Session session = open("javascript");
  expect_output("", session.run("const os = require('os')"));
  expect_output("main.js function 7 1 true 30\n",
                session.run(with_modules("javascript", kImports)));
  expect_output("", session.run("const held = {increase}, load = () => import('pack')"));
  EXPECT_EQ(shown(session.run("increase(); count")), "2");
  expect_failure(Status::error, "SyntaxError", "'absent'",
                 session.run("import {absent} from 'os'"));
  expect_contains(traceback(session.run("import {\nsep} from 'path';\nnull.x")), ":3:");
  expect_interruptible(session, "import 'os'; console.log('up'); for (;;);");

  session.sleep();
  const Result woken = session.run(
      "held.increase(); [count, seven, basename('a/b'), (await load()).default, typeof os.cpus]");
  EXPECT_EQ(shown(woken), "[ 1, 7, 'b', 7, 'function' ]");
  EXPECT_THAT(losses(woken), ::testing::ElementsAre(::testing::HasSubstr("'count'")));

  expect_output("", session.run("require('fs').rmSync('counter.js')"));
  session.sleep();
  const Result broken = session.run("seven");
  EXPECT_EQ(shown(broken), "7");
  expect_contains(warned(broken), "'increase'");
  expect_contains(warned(broken), "'held'");
}

TEST_F(JavaScriptCells, ExitEndsOnlyTheCell) {
  SKIP_UNLESS_INSTALLED("node");
  const Session session = open("javascript");
  for (const char* code : {"let kept = 1; process.exit(3); kept = 0", "process.exitCode = 3",
                           "await new Promise(() => setTimeout(() => process.exit(3)))",
                           "(async () => process.exit(3))().catch(() => process.exit(1))"}) {
    const Result result = expect_status(Status::error, session.run(code));
    EXPECT_EQ(result.exit_code, 3) << code;
    EXPECT_EQ(result.err, "") << code;
  }
  EXPECT_EQ(shown(expect_output("", session.run("kept"))), "1");
}

TEST_F(JavaScriptCells, AModuleLoadsOnceItIsInstalledOrMended) {
  SKIP_UNLESS_INSTALLED("node");
  const Session session = open("javascript");
  session.write_file("node_modules/other.js", "");
  session.write_file("draft.mjs", "export default (");
  expect_failure(Status::error, "Error", "'late'", session.run("import late from 'late'"));
  expect_failure(Status::error, "Error", "'late'", session.run("require('late')"));
  expect_failure(Status::error, "SyntaxError", "", session.run("import './draft.mjs'"));
  session.write_file("node_modules/late/package.json", R"({"main": "code.js"})");
  session.write_file("node_modules/late/code.js", "module.exports = 1");
  session.write_file("draft.mjs", "export default 2");
  EXPECT_EQ(shown(session.run(
                "import a from 'late'; import b from './draft.mjs'; [a, require('late'), b]")),
            "[ 1, 1, 2 ]");
}

TEST_F(JavaScriptCells, ACellsEnvironmentTakesEffectAndEndsWithIt) {
  SKIP_UNLESS_INSTALLED("node");
  const Session session = open("javascript");
  session.write_file("extra/found.js", "");
  const std::string probe = R"(
var isFound = true;
try { require.resolve('found'); } catch { isFound = false; }
console.log(new Date(0).getHours(), 1234.5.toLocaleString(), isFound,
            require('os').homedir() === '/else'))";
  const Dictionary env{
      {"TZ", "Asia/Tokyo"}, {"LC_ALL", "de_DE.UTF-8"}, {"NODE_PATH", "extra"}, {"HOME", "/else"}};
  expect_output("0 1,234.5 false false\n", session.run(probe));
  for (const bool as_script : {true, false}) {
    expect_output("9 1.234,5 true true\n",
                  session.run(Request{.code = probe, .env = env, .as_script = as_script}));
  }
  expect_output("0 1,234.5 false false\n", session.run(probe));

  const Result child = session.run(
      Request{.code = "String(require('child_process').execFileSync(process.execPath, ['-p', "
                      "'process.title']))",
              .env = {{"NODE_OPTIONS", "--title=given"}}});
  EXPECT_EQ(shown(child), R"('given\n')");
  expect_contains(warned(child), "NODE_OPTIONS");
}

constexpr const char* kTyped = R"(import {area, Shape} from './shapes';
enum Size { Small = 2, Large }
class Square implements Shape {
  constructor(public side: number) {}
}
const square: Shape = new Square(await Size.Large);
console.log(area(square), Size[2]);)";

TEST_F(TypeScriptRuns, AScriptRunsOrNamesThePackage) {
  SKIP_UNLESS_INSTALLED("node");
  const Result result = run(with_modules("typescript", kTyped));
  if (result.status == Status::unavailable && !is_in_image("tsc")) {
    expect_failure(Status::unavailable, "NotFound", "node-typescript", result);
    return;
  }
  SKIP_UNLESS_IN_IMAGE("tsc");
  expect_output("9 Small\n", result);
  EXPECT_TRUE(result.files.empty());
  const auto script = [&](const char* code) {
    return run(Request{.code = code, .language = "typescript", .input = "in"});
  };
  expect_failure(Status::error, "CompileError", "main.ts", script("let a: = 1"));
  const Result failed = expect_failure(Status::error, "Error", "in", script(R"(interface A {
}
const unchecked: number = require('fs').readFileSync(0, 'utf8');
throw new Error(unchecked);)"));
  expect_contains(failed.error.value_or(Failure()).traceback, "main.ts:4:");
}

TEST_F(TypeScriptCells, SlowStateLastsThroughErrorsAndSleep) {
  SKIP_UNLESS_IN_IMAGE("tsc");
  const Session session = open("typescript");
  expect_output("9 Small\n", session.run(with_modules("typescript", kTyped)));
  expect_output("", session.run("import {basename} from 'path'"));
  expect_failure(Status::error, "CompileError", "cell-3.ts", session.run("let a: = 1"));
  const Result failed = expect_failure(Status::error, "RangeError", "negative",
                                       session.run("type A = 1;\n\narea(new Square(-1))"));
  expect_contains(traceback(failed), "shapes.ts:3:");
  expect_contains(traceback(failed), "cell-4:3:");
  expect_interruptible(session, "console.log('up'); for (let n: number = 0;;);");
  session.sleep();
  const Result woken = session.run(Request{
      .code =
          "[area(square as Shape), square instanceof Square, Size[3], basename(process.env.P!)]",
      .env = {{"P", "a/b"}}});
  EXPECT_EQ(shown(woken), "[ 9, true, 'Large', 'b' ]");
  EXPECT_THAT(losses(woken), ::testing::IsEmpty());
}

}  // namespace
}  // namespace sandhost::testing
