// `sandhost doctor`.
#include <sandhost/host.hpp>
#include <sandhost/text.hpp>

#include <string>
#include <vector>

#include "commands/commands.hpp"
#include "console.hpp"
#include "format.hpp"

namespace sandhost::cli {
namespace {

std::string describe_backend(const BackendReport& report) {
  std::string text = report.name + (report.is_default ? " (default)" : "") +
                     (report.usable ? ": usable\n" : ": not usable\n");
  const auto add = [&](const char* label, const std::string& value) {
    text += report_line(label, value);
  };
  add("problem", report.problem);
  add("plugin", report.plugin);
  if (report.isolation.empty()) return text;
  add("isolation", report.isolation);
  add("abilities",
      report.abilities.empty() ? "none of the optional ones" : comma_separated(report.abilities));
  for (const char* limit : {"memory", "cpus", "processes", "disk"}) {
    add(limit, report.limits.contains(limit) ? report.limits.at(limit) : "not enforced");
  }
  add("gpus", report.limits.contains("gpus") ? report.limits.at("gpus") : "none");
  add("output", "capped by the guest, and checked by the host");
  for (const std::string& note : report.notes) add("note", note);
  return text;
}

}  // namespace

int doctor(const CliArguments& arguments) {
  const Host host(host_options(arguments, false));
  const bool wants_all = arguments.backend.empty();
  int status = 0;
  for (const BackendReport& report :
       wants_all ? host.diagnose_all() : std::vector{host.diagnose(arguments.backend)}) {
    write_stdout(arguments.json ? to_json(report) + "\n" : describe_backend(report));
    if (!report.usable && (report.is_default || !wants_all)) status = 1;
  }
  return status;
}

}  // namespace sandhost::cli
