// A header-only wrapper for writing a plugin as C++ classes that throw.
//
// Derive from Backend and Sandbox, and return the table that describe() makes from
// sandhost_plugin_entry. <sandhost/plugin.h> is the contract: it says what each call must do, and
// which calls may run at the same time.
#pragma once

#include <sandhost/plugin.h>
#include <sandhost/fd.hpp>

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace sandhost::plugin {

// Returns a sandhost_text that points into `value`. Nothing is copied.
constexpr sandhost_text text(std::string_view value) {
  return {value.data(), value.size()};
}

// Returns a view of `value`, which is empty if its data is null. Nothing is copied.
inline std::string_view view(sandhost_text value) {
  return value.data ? std::string_view(value.data, value.length) : std::string_view();
}

// Copies an array of texts.
inline std::vector<std::string> strings(const sandhost_text* items, uint32_t count) {
  std::vector<std::string> copies;
  copies.reserve(count);
  for (uint32_t i = 0; i < count; ++i) copies.emplace_back(view(items[i]));
  return copies;
}

// Returns the items of an option that is a list. The result is empty if the option is not set.
inline std::vector<std::string> list_option(const sandhost_backend_config& config,
                                            const std::string& name) {
  std::vector<std::string> items;
  while (true) {
    const sandhost_text item =
        config.option(&config, text(name + "/" + std::to_string(items.size())));
    if (!item.data) return items;
    items.emplace_back(view(item));
  }
}

// Fails a call with a code, and with a message for the user. The wrapper reports any other
// exception as SANDHOST_UNAVAILABLE.
class Error : public std::runtime_error {
 public:
  Error(sandhost_code code, const std::string& message)
      : std::runtime_error(message), code_(code) {}
  sandhost_code code() const { return code_; }

 private:
  sandhost_code code_;
};

// Wraps sandhost_report, whose comments describe each method. It is valid only during probe().
class Report {
 public:
  explicit Report(sandhost_report& report) : report_(&report) {}
  void isolation(std::string_view name) { report_->isolation(report_, text(name)); }
  void ability(std::string_view name) { report_->ability(report_, text(name)); }
  void enforces(std::string_view limit, std::string_view how) {
    report_->enforces(report_, text(limit), text(how));
  }
  void note(std::string_view line) { report_->note(report_, text(line)); }
  void memory_budget(uint64_t total_bytes, uint64_t overhead_bytes) {
    report_->memory_budget(report_, total_bytes, overhead_bytes);
  }

 private:
  sandhost_report* report_;
};

// Wraps sandhost_sweep, whose comments describe each method. It is valid only during collect().
class Sweep {
 public:
  explicit Sweep(sandhost_sweep& sweep) : sweep_(&sweep) {}
  bool dry_run() const { return sweep_->dry_run != 0; }
  void removed(std::string_view what) { sweep_->removed(sweep_, text(what)); }

 private:
  sandhost_sweep* sweep_;
};

// Stands for sandhost_exec_terms, whose comments describe each member. A member that is zero or
// empty has its default.
struct ExecTerms {
  uint32_t quirks = 0;
  uint64_t max_command_bytes = 0;
  uint64_t max_output_bytes = 0;
  uint64_t max_command_ms = 0;
  std::string folder{};
  std::vector<std::string> guest_flags{};
};

// A running sandbox. The host never calls two of its methods at once, but for exec() and upload().
class Sandbox {
 public:
  virtual ~Sandbox() = default;
  // Fills in what the engine knows about the sandbox, after code fails or the stream breaks.
  virtual void inspect(const sandhost_call& /*call*/, sandhost_sandbox_state& /*state*/) {}
  // Returns a new stream to the guest, if the backend's can_resume() is true. Throws Error with
  // SANDHOST_LOST if the sandbox has ended.
  virtual Fd resume(const sandhost_call& /*call*/) {
    throw Error(SANDHOST_LOST, "this sandbox's stream cannot be resumed");
  }
  // Ends everything in the sandbox and waits until it is gone. It is called exactly once, and the
  // object is then deleted even if this throws.
  virtual void destroy(const sandhost_call& call) = 0;

  // These three are SANDHOST_EXTENSION_EXEC, for a backend whose can_exec() is true. exec() returns
  // the command's output. Several threads may call exec() and upload() at once.
  virtual std::string exec(std::string_view /*command*/, const sandhost_call& /*call*/) {
    throw Error(SANDHOST_MISCONFIGURED, "this sandbox cannot run commands");
  }
  virtual void upload(std::string_view /*path*/, std::string_view /*content*/,
                      const sandhost_call& /*call*/) {
    throw Error(SANDHOST_MISCONFIGURED, "this sandbox cannot take files");
  }
  virtual ExecTerms exec_terms() { return {}; }
};

// A new sandbox and the host's end of its guest's stream. The host takes ownership of both.
struct Started {
  std::unique_ptr<Sandbox> sandbox;
  Fd stream;
};

// An interpreter that sandboxes are forked from. Destroying it must leave its forks running.
class Template {
 public:
  virtual ~Template() = default;
  // Makes a sandbox, as Backend::create does. Several threads may call it at once.
  virtual Started fork(const sandhost_sandbox_spec& spec, const sandhost_call& call) = 0;
};

// A configured backend. A subclass needs a constructor that takes (const sandhost_services&,
// const sandhost_backend_config&), and it must copy what it needs from the config. The host may
// call the methods from several threads at once. It destroys the backend after all of its sandboxes
// and templates.
class Backend {
 public:
  virtual ~Backend() = default;
  // Throws if sandboxes cannot be made, and otherwise describes them in `report`.
  virtual void probe(const sandhost_call& call, Report report) = 0;
  // Makes a sandbox and starts the guest in it. If it throws, it must leave nothing behind.
  virtual Started create(const sandhost_sandbox_spec& spec, const sandhost_call& call) = 0;

  // A backend offers SANDHOST_EXTENSION_FORK if can_fork() returns true. The host owns each
  // template.
  virtual bool can_fork() noexcept { return false; }
  virtual bool templates_persist() noexcept { return false; }
  virtual std::unique_ptr<Template> create_template(const sandhost_template_spec& /*spec*/,
                                                    const sandhost_call& /*call*/) {
    throw Error(SANDHOST_MISCONFIGURED, "this backend cannot fork");
  }

  // A backend offers SANDHOST_EXTENSION_REPLAY if max_script_bytes() is not zero.
  virtual uint64_t max_script_bytes() noexcept { return 0; }
  virtual Started replay(const sandhost_sandbox_spec& /*spec*/, const sandhost_script& /*script*/,
                         const sandhost_call& /*call*/) {
    throw Error(SANDHOST_MISCONFIGURED, "this backend cannot replay");
  }

  // A backend offers SANDHOST_EXTENSION_RESUME if can_resume() returns true.
  virtual bool can_resume() noexcept { return false; }

  // A backend offers SANDHOST_EXTENSION_EXEC if can_exec() returns true. Its create() then returns
  // no stream.
  virtual bool can_exec() noexcept { return false; }

  // A backend offers SANDHOST_EXTENSION_GC if it overrides collect().
  virtual void collect(const sandhost_call& /*call*/, Sweep /*sweep*/) {}

  // A backend offers SANDHOST_EXTENSION_CHANGES if it overrides revision(). An exception from these
  // three is ignored. quick_revision() runs on the host's event loop, and must not block.
  virtual uint64_t revision() { return 0; }
  virtual uint64_t quick_revision() { return 0; }
  virtual void watch_loaded(const sandhost_loaded_files& /*loaded*/) {}
};

// Nothing in this namespace is for plugins to use.
namespace detail {

// Runs `body`, and turns an exception into a code and an explanation.
template <class Body>
sandhost_code guarded(sandhost_call* call, Body body) noexcept {
  try {
    body();
    return SANDHOST_OK;
  } catch (const Error& error) {
    call->explain(call, text(error.what()));
    return error.code();
  } catch (const std::exception& error) {
    call->explain(call, text(error.what()));
  } catch (...) {
    call->explain(call, text("the plugin threw something that is not an exception"));
  }
  return SANDHOST_UNAVAILABLE;
}

inline Backend* object(sandhost_backend* handle) {
  return reinterpret_cast<Backend*>(handle);
}
inline Sandbox* object(sandhost_sandbox* handle) {
  return reinterpret_cast<Sandbox*>(handle);
}
inline Template* object(sandhost_template* handle) {
  return reinterpret_cast<Template*>(handle);
}

inline void hand_over(Started made, sandhost_started* out) {
  out->stream_fd = made.stream.release();
  out->sandbox = reinterpret_cast<sandhost_sandbox*>(made.sandbox.release());
}

template <bool kPersist>
inline constexpr sandhost_fork_extension kForkTable = {
    .size = sizeof(sandhost_fork_extension),
    .create_template =
        [](sandhost_backend* backend, const sandhost_template_spec* spec, sandhost_call* call,
           sandhost_template** made) {
          return guarded(call, [&] {
            *made = reinterpret_cast<sandhost_template*>(
                object(backend)->create_template(*spec, *call).release());
          });
        },
    .fork =
        [](sandhost_backend*, sandhost_template* source, const sandhost_sandbox_spec* spec,
           sandhost_call* call, sandhost_started* started) {
          return guarded(call, [&] { hand_over(object(source)->fork(*spec, *call), started); });
        },
    .destroy_template = [](sandhost_backend*, sandhost_template* source) { delete object(source); },
    .templates_persist = kPersist,
};

inline constexpr sandhost_replay_extension kReplayTable = {
    .size = sizeof(sandhost_replay_extension),
    .max_script_bytes =
        [](sandhost_backend* backend) { return object(backend)->max_script_bytes(); },
    .replay =
        [](sandhost_backend* backend, const sandhost_sandbox_spec* spec,
           const sandhost_script* script, sandhost_call* call, sandhost_started* started) {
          return guarded(
              call, [&] { hand_over(object(backend)->replay(*spec, *script, *call), started); });
        },
};

inline constexpr sandhost_resume_extension kResumeTable = {
    .size = sizeof(sandhost_resume_extension),
    .resume =
        [](sandhost_backend*, sandhost_sandbox* sandbox, sandhost_call* call, int32_t* stream_fd) {
          return guarded(call, [&] { *stream_fd = object(sandbox)->resume(*call).release(); });
        },
};

inline void hand_over(const ExecTerms& given, sandhost_exec_terms* out) {
  out->quirks = given.quirks;
  out->max_command_bytes = given.max_command_bytes;
  out->max_output_bytes = given.max_output_bytes;
  out->max_command_ms = given.max_command_ms;
  if (!given.folder.empty()) out->folder(out, text(given.folder));
  for (const std::string& word : given.guest_flags) out->guest_flag(out, text(word));
}

inline constexpr sandhost_exec_extension kExecTable = {
    .size = sizeof(sandhost_exec_extension),
    .exec =
        [](sandhost_backend*, sandhost_sandbox* sandbox, sandhost_text command, sandhost_call* call,
           sandhost_exec_output* output) {
          return guarded(call, [&] {
            output->write(output, text(object(sandbox)->exec(view(command), *call)));
          });
        },
    .upload =
        [](sandhost_backend*, sandhost_sandbox* sandbox, sandhost_text path, sandhost_text content,
           sandhost_call* call) {
          return guarded(call, [&] { object(sandbox)->upload(view(path), view(content), *call); });
        },
    .terms =
        [](sandhost_backend*, sandhost_sandbox* sandbox, sandhost_call* call,
           sandhost_exec_terms* terms) {
          return guarded(call, [&] { hand_over(object(sandbox)->exec_terms(), terms); });
        },
};

inline constexpr sandhost_gc_extension kGcTable = {
    .size = sizeof(sandhost_gc_extension),
    .collect =
        [](sandhost_backend* backend, sandhost_sweep* sweep, sandhost_call* call) {
          return guarded(call, [&] { object(backend)->collect(*call, Sweep(*sweep)); });
        },
};

template <class Body>
uint64_t zero_on_failure(Body body) noexcept {
  try {
    return body();
  } catch (...) {
    return 0;
  }
}

inline constexpr sandhost_changes_extension kChangesTable = {
    .size = sizeof(sandhost_changes_extension),
    .revision =
        [](sandhost_backend* backend) {
          return zero_on_failure([&] { return object(backend)->revision(); });
        },
    .quick_revision =
        [](sandhost_backend* backend) {
          return zero_on_failure([&] { return object(backend)->quick_revision(); });
        },
    .watch =
        [](sandhost_backend* backend, const sandhost_loaded_files* loaded) {
          zero_on_failure([&] {
            object(backend)->watch_loaded(*loaded);
            return uint64_t{0};
          });
        },
};

template <class MyBackend>
concept InheritsRevision =
    std::is_same_v<decltype(&MyBackend::revision), decltype(&Backend::revision)>;

template <class MyBackend>
concept InheritsCollect =
    std::is_same_v<decltype(&MyBackend::collect), decltype(&Backend::collect)>;

template <class MyBackend>
const void* find_extension(sandhost_backend* handle, sandhost_text name) {
  Backend& backend = *object(handle);
  if (view(name) == SANDHOST_EXTENSION_FORK && backend.can_fork()) {
    return backend.templates_persist() ? &kForkTable<true> : &kForkTable<false>;
  }
  if (view(name) == SANDHOST_EXTENSION_REPLAY && backend.max_script_bytes()) return &kReplayTable;
  if (view(name) == SANDHOST_EXTENSION_RESUME && backend.can_resume()) return &kResumeTable;
  if (view(name) == SANDHOST_EXTENSION_EXEC && backend.can_exec()) return &kExecTable;
  if (view(name) == SANDHOST_EXTENSION_CHANGES && !InheritsRevision<MyBackend>)
    return &kChangesTable;
  return view(name) == SANDHOST_EXTENSION_GC && !InheritsCollect<MyBackend> ? &kGcTable : nullptr;
}

}  // namespace detail

// Returns the table for sandhost_plugin_entry. The table and the three texts must last as long as
// the process, so keep it in a static constexpr variable.
template <class MyBackend>
constexpr sandhost_plugin describe(std::string_view name, std::string_view version,
                                   std::string_view options_schema) {
  using detail::guarded;
  using detail::object;
  return {
      .abi_major = SANDHOST_ABI_MAJOR,
      .abi_minor = SANDHOST_ABI_MINOR,
      .size = sizeof(sandhost_plugin),
      .name = text(name),
      .version = text(version),
      .options_schema = text(options_schema),
      .open =
          [](const sandhost_services* services, const sandhost_backend_config* config,
             sandhost_call* call, sandhost_backend** backend) {
            return guarded(call, [&] {
              Backend* made = new MyBackend(*services, *config);
              *backend = reinterpret_cast<sandhost_backend*>(made);
            });
          },
      .close = [](sandhost_backend* backend) { delete object(backend); },
      .probe =
          [](sandhost_backend* backend, sandhost_call* call, sandhost_report* report) {
            return guarded(call, [&] { object(backend)->probe(*call, Report(*report)); });
          },
      .create =
          [](sandhost_backend* backend, const sandhost_sandbox_spec* spec, sandhost_call* call,
             sandhost_started* started) {
            return guarded(
                call, [&] { detail::hand_over(object(backend)->create(*spec, *call), started); });
          },
      .inspect =
          [](sandhost_backend*, sandhost_sandbox* sandbox, sandhost_call* call,
             sandhost_sandbox_state* state) {
            return guarded(call, [&] { object(sandbox)->inspect(*call, *state); });
          },
      .destroy =
          [](sandhost_backend*, sandhost_sandbox* sandbox, sandhost_call* call) {
            const std::unique_ptr<Sandbox> owned(object(sandbox));
            return guarded(call, [&] { owned->destroy(*call); });
          },
      .extension = detail::find_extension<MyBackend>,
  };
}

}  // namespace sandhost::plugin
