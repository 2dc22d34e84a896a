// Holds one template of a backend, which SANDHOST_EXTENSION_FORK makes when it is first needed.
#pragma once

#include <sandhost/plugin.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string_view>

#include "posix/strings.hpp"
#include "runtime/loop.hpp"

namespace sandhost::detail {

// The Python driver's preload.py has these markers too. Among a template's modules, the first asks
// for IPython. Among the files that a template has loaded, it says that IPython is installed.
inline constexpr std::string_view kNotebookMarker = "+notebook";
// Among a template's modules, this precedes the imports with which its scripts will begin.
inline constexpr std::string_view kImportsMarker = "+imports";
// Among the files that a template has loaded, this precedes the bytes of memory that it holds.
inline constexpr std::string_view kMemoryMarker = "+memory ";

// When an interpreter was started, by the calendar and by SANDHOST_EXTENSION_CHANGES.
struct StartStamp {
  // The revision is zero if the plugin does not notice changes.
  uint64_t revision = 0;
  std::chrono::system_clock::time_point time;
};

// Describes a template of the backend's warm language.
struct TemplateSpec {
  // The modules to import, among which may be the markers above.
  Strings modules;
  // The limits by which the modules size themselves.
  uint32_t millicpus = 0;
  uint64_t memory_bytes = 0;
  // Whether a start fails when the template cannot be made. Otherwise the sandbox starts cold.
  bool is_required = false;
};

struct ForkTemplate {
  std::shared_ptr<sandhost_template> handle;
  StartStamp stamp;
};

// Only PluginInstance uses a slot's members. Each slot has its own lock, so that other starts do
// not wait while a template loads its modules.
struct TemplateSlot {
  explicit TemplateSlot(TemplateSpec described) : spec(std::move(described)) {}

  const TemplateSpec spec;
  std::mutex mutex;
  ForkTemplate current;
  Clock::time_point unavailable_until;
  bool is_closed = false;
};

}  // namespace sandhost::detail
