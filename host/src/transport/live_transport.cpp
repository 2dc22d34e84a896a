#include "transport/live_transport.hpp"

#include <algorithm>
#include <string_view>

#include "base/python_imports.hpp"
#include "job/request_jobs.hpp"

namespace sandhost::detail {
namespace {

// A run that was quicker than this has no imports that are worth a template.
constexpr Duration kQuickRun = 2ms;

// Returns the request's leading imports, up to the first that one of its own files may provide. Any
// variable might be one that a module reads as it is imported.
Strings importable_in_advance(const Request& request, const protocol::Language& language) {
  if (!request.env.empty()) return {};
  Strings imports = leading_imports(request.code);
  const auto stem = [](std::string_view name) { return name.substr(0, name.find_first_of("./:")); };
  const auto is_own = [&](const std::string& entry) {
    const auto provides = [&](const File& file) {
      return stem(file.path).empty() || stem(file.path) == stem(entry);
    };
    return stem(entry) == stem(language.file) || std::ranges::any_of(request.files, provides);
  };
  imports.erase(std::ranges::find_if(imports, is_own), imports.end());
  std::erase_if(imports,
                [&](const auto& entry) { return std::ranges::count(language.preload, entry) > 0; });
  return imports;
}

}  // namespace

// Returns the best kind of warm sandbox for a language, with the imports of `script` unless it is
// null.
SandboxKind LiveTransport::ideal_kind(const std::string& language_name,
                                      const ResolvedLimits& limits, const Request* script) const {
  const BackendConfig& backend = factory_.plugin().backend;
  const protocol::Language& language = backend.languages.at(language_name);
  // These languages' scripts cannot use an interpreter that was started in advance.
  if (language.driver == protocol::Driver::none || language.driver == protocol::Driver::r)
    return {limits, backend.warm_language};
  SandboxKind kind{limits, language_name};
  if (script && factory_.can_have_own_template(kind))
    kind.imports = importable_in_advance(*script, language);
  return kind;
}

Task<SandboxPtr> LiveTransport::acquire(const SandboxNeeds& needs, const ResolvedLimits& limits,
                                        OperationState& operation) {
  // A host with no pool serves too few sessions to repay a template.
  const bool may_fork_cells = !needs.request && needs.env.empty() && !pools_.is_stopped() &&
                              factory_.is_template_language(needs.language);
  if (!may_fork_cells || !factory_.has_cell_template()) {
    SandboxPtr sandbox = co_await acquire_plain(needs, limits, operation);
    // A new host may have only just learnt that there is an IPython.
    if (!may_fork_cells || !factory_.has_cell_template()) co_return std::move(sandbox);
    pools_.usual().retire(std::move(sandbox));
  }
  co_return co_await factory_.create_for_cells(limits, operation);
}

Task<SandboxPtr> LiveTransport::acquire_plain(const SandboxNeeds& needs,
                                              const ResolvedLimits& limits,
                                              OperationState& operation) {
  if (!pools_.is_stopped() && needs.env.empty()) {
    const SandboxKind wanted = ideal_kind(needs.language, limits, needs.request);
    const HeadStart send_first_files = [&](RunningSandbox& sandbox) {
      if (needs.request)
        sandbox.early_writes = begin_writes(sandbox, needs.request->files, operation);
    };
    co_return co_await pools_.acquire(wanted, operation, send_first_files);
  }
  co_return co_await factory_.create(limits, needs.env, needs.language, operation);
}

Task<> LiveTransport::run(RunningSandbox& sandbox, const SandboxNeeds& needs,
                          OperationState& operation, Result& result, RepeatFilter* repeat_filter) {
  co_await run_request(sandbox, *needs.request, needs.language, operation, result, repeat_filter);
  const bool may_learn_imports = result.status == Status::ok && result.timing.run >= kQuickRun;
  pools_.learn(
      ideal_kind(needs.language, sandbox.limits, may_learn_imports ? needs.request : nullptr));
}

}  // namespace sandhost::detail
