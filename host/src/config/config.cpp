#include "config/config.hpp"

#include <sandhost/text.hpp>

#include <algorithm>

#include "base/error_text.hpp"

namespace sandhost::detail {
namespace {

// Linux refuses to start a program that has an argument or a variable longer than this.
constexpr size_t kMaxVariableBytes = 131071;

}  // namespace

std::string Config::language(const std::string& asked) const {
  const auto& known = backends.begin()->second.languages;
  if (known.contains(asked)) return asked;
  // A language that the config defines takes precedence over an alias of the same name.
  for (const std::string& name :
       {lower_case(asked), canonical_language(asked.empty() ? "python" : asked)}) {
    if (known.contains(name)) return name;
  }
  throw Error(ErrorCode::bad_request, "unknown language " + quote(asked) + "; " +
                                          suggest(asked, keys_of(known)) +
                                          " (add others under `languages` in the config)");
}

const BackendConfig& Config::backend(const std::string& asked) const {
  const auto found = backends.find(asked.empty() ? default_backend : asked);
  if (found != backends.end()) return found->second;
  throw Error(ErrorCode::bad_request,
              "there is no backend " + quote(asked) + "; " + suggest(asked, keys_of(backends)));
}

bool Config::mentions(const std::string& name) const {
  const auto falls_back = [&](const auto& entry) {
    return std::ranges::count(entry.second.fallback, name) > 0;
  };
  return name == default_backend || (backends.contains(name) && backends.at(name).origin.source) ||
         std::ranges::count(routes, name, &Route::backend) > 0 ||
         std::ranges::any_of(backends, falls_back);
}

bool Config::allows(const Client* client, const std::string& name) const {
  if (!client) return true;
  if (client->backends.empty())
    return mentions(name) && !(backends.contains(name) && backends.at(name).has_own_policy);
  return std::ranges::count(client->backends, name) > 0;
}

const Route* Config::find_route(const std::string& language, const Dictionary& labels) const {
  const auto first = std::ranges::find_if(routes, [&](const Route& each) {
    return (each.language.empty() || each.language == language) &&
           std::ranges::includes(labels, each.labels);
  });
  return first == routes.end() ? nullptr : &*first;
}

const BackendConfig& Config::route(const std::string& named, const std::string& language,
                                   const Dictionary& labels, const Client* client) const {
  const Route* matching = find_route(language, labels);
  std::string name = named.empty() && matching ? matching->backend : named;
  if (name.empty()) {
    const bool takes_default = allows(client, default_backend) || client->backends.empty();
    name = takes_default ? default_backend : client->backends.front();
  }
  require_access(client, name);
  return backend(name);
}

void Config::require_access(const Client* client, const std::string& name) const {
  if (allows(client, name)) return;
  Strings allowed = keys_of(backends);
  std::erase_if(allowed, [&](const std::string& each) { return !allows(client, each); });
  if (!backends.contains(name)) {
    throw Error(ErrorCode::bad_request,
                "there is no backend " + quote(name) + "; " + suggest(name, allowed));
  }
  std::string why = "the client " + quote(client->name) + " may not use the backend " + quote(name);
  if (backends.at(name).has_own_policy) {
    why += ", which has a policy of its own and is open only to clients that list it in `backends`";
  }
  if (!allowed.empty()) why += "; it may use " + join(allowed, ", ");
  throw Error(ErrorCode::forbidden, why);
}

std::string variable_error(const std::string& name, const std::string& value) {
  if (name.empty() || name.find_first_of(std::string_view("=\0", 2)) != std::string::npos) {
    return quote(name) + " is not a name that a variable can have";
  }
  if (value.find('\0') != std::string::npos) {
    return "the variable " + quote(name) + " holds a NUL character";
  }
  if (name.size() + 1 + value.size() > kMaxVariableBytes) {
    return "the variable " + quote(name) + " is longer than 128KiB; send it as a file";
  }
  return {};
}

Strings to_environment(const Dictionary& variables) {
  Strings entries;
  for (const auto& [name, value] : variables) entries.push_back((name + "=").append(value));
  return entries;
}

}  // namespace sandhost::detail
