#include "kit/junit.hpp"

#include <boost/locale/encoding_utf.hpp>
#include <boost/property_tree/ptree.hpp>
#include <boost/property_tree/xml_parser.hpp>

#include <algorithm>
#include <fstream>
#include <map>

#include "kit/reporter.hpp"
#include "posix/error.hpp"

namespace sandhost::testing {
namespace {

using Element = boost::property_tree::ptree;

// Leaves out what XML 1.0 cannot hold even when escaped, such as a terminal's control codes.
std::string xml_text(const std::string& bytes) {
  std::u32string text = boost::locale::conv::utf_to_utf<char32_t>(bytes);
  std::erase_if(text, [](char32_t each) {
    return (each < ' ' && each != '\t' && each != '\n') || each == 0xFFFE || each == 0xFFFF;
  });
  return boost::locale::conv::utf_to_utf<char>(text);
}

// JUnit calls a check that does not hold a failure, and a test that could not finish an error.
std::string element_for(CaseResult::Verdict verdict) {
  using enum CaseResult::Verdict;
  if (verdict == crashed || verdict == hung) return "error";
  return verdict == failed ? "failure" : "skipped";
}

Element describe_case(const CaseResult& result) {
  Element test;
  const size_t dot = result.name.find('.');
  test.put("<xmlattr>.classname", result.name.substr(0, dot));
  test.put("<xmlattr>.name", result.name.substr(dot + 1));
  test.put("<xmlattr>.time", std::to_string(result.time.count()));
  if (result.verdict != CaseResult::Verdict::passed) {
    const std::string& finding = result.findings.at(0);
    test.put(element_for(result.verdict),
             result.is_failure() ? xml_text(describe_failure(result)) : "")
        .put("<xmlattr>.message", xml_text(finding.substr(0, finding.find('\n'))));
  }
  if (!result.output.empty()) test.put("system-err", xml_text(result.output));
  return test;
}

}  // namespace

void write_junit(const std::filesystem::path& path, const std::vector<CaseResult>& results) {
  Element document;
  Element& suite = document.put("testsuites.testsuite", "");
  std::map<std::string, int> counts;
  std::chrono::duration<double> time{};
  for (const CaseResult& result : results) {
    suite.add_child("testcase", describe_case(result));
    if (result.verdict != CaseResult::Verdict::passed) ++counts[element_for(result.verdict)];
    time += result.time;
  }
  suite.put("<xmlattr>.name", "sandhost plugin test");
  suite.put("<xmlattr>.tests", results.size());
  suite.put("<xmlattr>.failures", counts["failure"]);
  suite.put("<xmlattr>.errors", counts["error"]);
  suite.put("<xmlattr>.skipped", counts["skipped"]);
  suite.put("<xmlattr>.time", std::to_string(time.count()));

  // If the folder cannot be made, opening the file fails too, with the better message.
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  std::ofstream file(path);
  if (!file) fail("cannot write the report " + path.string());
  write_xml(file, document, boost::property_tree::xml_writer_make_settings<std::string>(' ', 2));
}

}  // namespace sandhost::testing
