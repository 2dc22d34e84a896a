// Tests the reading of a script's leading imports.
#include "base/python_imports.hpp"

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <utility>
#include <vector>

namespace sandhost::detail {
namespace {

std::string imports_of(const std::string& code) {
  return join(leading_imports(code), " ");
}

TEST(LeadingImports, AreReadAsPythonWouldReadThem) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"import a", "a"},
      {"import a.b as c, d\nimport a.b\n", "a.b d"},
      {"import os, sys, a\nfrom time import sleep\nimport b", "a b"},
      {"from a.b import c as d, e; import f; g()", "a.b a.b:c a.b:e f"},
      {"from a import (\n  b,  # why\n  c as d,\n)\nfrom e import *\n", "a a:b a:c e e:*"},
      {"\xEF\xBB\xBF#!/bin/python\r\n'''About.\r\nimport no'''\r\n\r\nimport a  # b\r\n", "a"},
      {"# -*- coding: utf-8 -*-\nfrom __future__ import annotations\n",
       "__future__ __future__:annotations"},
      {"import a\nx = 1\nimport b", "a"},
      {"import a # note\rx = 1\nimport b", "a"},
      {"import a\n  import b", "a"},
      {"import a\nfrom . import b\nimport c", "a"},
      {"import a\nimport b.__main__\nimport c", "a"},
      {"from a import __main__", ""},
      {"import caf\xC3\xA9", ""},
      {"import a, \\\n b", ""},
      {"important = 1", ""},
      {"# coding: utf-7\nimport a", ""},
      {"'''a\\''' import b'''\nimport c", ""},
      {"'''a'''.join(f())\nimport b", ""},
      {"if x:\n import a", ""},
  };
  for (const auto& [code, wanted] : cases) EXPECT_EQ(imports_of(code), wanted) << code;
}

TEST(LeadingImports, ANameIsNeverCutWhereTheReadingStops) {
  const std::string statement = "import first\nimport second\n";
  for (size_t padding = 16384 - statement.size(); padding <= 16384; ++padding) {
    const std::string found = imports_of(std::string(padding, '\n') + statement);
    EXPECT_TRUE(found.empty() || found == "first" || found == "first second") << found;
  }
}

TEST(LeadingImports, NothingAfterOtherCodeIsTaken) {
  const Strings headers{"import a", "from b import c", "", "# import no", "import d as e, f"};
  const Strings endings{"\n", "\r\n", "\r", "  # note\n"};
  const Strings others{"x = 1", "print(1)", "try: import no", "def f(): import no", "'text'"};
  std::mt19937 random(21);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test must be repeatable.
  const auto any_of = [&](const Strings& all) { return all[random() % all.size()]; };
  for (int round = 0; round < 500; ++round) {
    std::string header;
    for (size_t lines = random() % 6; lines > 0; --lines)
      header.append(any_of(headers)).append(any_of(endings));
    const std::string script = header + any_of(others) + any_of(endings) + "import late\n";
    EXPECT_EQ(imports_of(script), imports_of(header)) << script;
  }
}

}  // namespace
}  // namespace sandhost::detail
