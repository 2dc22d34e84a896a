// A sandhost plugin for a hosted service that only runs commands and takes files. The host does all
// the rest, including retries. To use your own service, change the four requests:
//
//   POST   /sandboxes                     {"name", "idle_seconds"} gives {"id"}
//   POST   /sandboxes/ID/commands         {"command", "timeout_ms"} gives {"output"}
//   PUT    /sandboxes/ID/files?path=PATH  takes the file's content
//   DELETE /sandboxes/ID
//
// Link it with libcurl and nlohmann_json. <sandhost/plugin.h> is the contract.
#include <curl/curl.h>
#include <poll.h>

#include <nlohmann/json.hpp>
#include <sandhost/guest.hpp>
#include <sandhost/plugin.hpp>

#include <cstdlib>

namespace {

namespace plugin = sandhost::plugin;
using Json = nlohmann::json;

constexpr std::string_view kOptionsSchema = R"({
  "additionalProperties": false,
  "required": ["url"],
  "properties": {
    "url": {"type": "string", "description": "The service. Its key is read from $HOSTED_API_KEY"},
    "idle": {"type": "string", "format": "duration", "minimum": 1,
             "description": "The service ends a sandbox that is unused for this long. Default: 5m"},
    "one_at_a_time": {"type": "boolean", "description": "It runs a sandbox's commands in turn"},
    "kills_background": {"type": "boolean", "description": "It kills what a command leaves"}
  }
})";

struct Service {
  // Returns the body of the reply. Throws plugin::Error, with SANDHOST_LOST for a 404.
  std::string send(const std::string& method, const std::string& path, const std::string& body,
                   const sandhost_call& call) const {
    const std::unique_ptr<CURL, void (*)(CURL*)> owner(curl_easy_init(), curl_easy_cleanup);
    CURL* curl = owner.get();
    const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
        curl_slist_append(nullptr, method == "PUT" ? "Content-Type: application/octet-stream"
                                                   : "Content-Type: application/json"),
        curl_slist_free_all);
    std::string reply;
    const curl_write_callback keep = [](char* data, size_t, size_t count, void* into) {
      static_cast<std::string*>(into)->append(data, count);
      return count;
    };
    const curl_xferinfo_callback is_cancelled = [](void* given, auto, auto, auto, auto) {
      pollfd cancel{static_cast<const sandhost_call*>(given)->cancel_fd, POLLIN, 0};
      return ::poll(&cancel, 1, 0);
    };
    curl_easy_setopt(curl, CURLOPT_URL, (url + path).c_str());
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method.c_str());
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, key.c_str());
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.data());
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, is_cancelled);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &call);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, static_cast<long>(call.timeout_ms));
    if (const CURLcode failure = curl_easy_perform(curl))
      throw plugin::Error(SANDHOST_UNAVAILABLE, url + ": " + curl_easy_strerror(failure));
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    if (status / 100 == 2) return reply;
    if (status == 401) throw plugin::Error(SANDHOST_MISCONFIGURED, "set $HOSTED_API_KEY to a key");
    throw plugin::Error(
        status == 404 && path != "/sandboxes" ? SANDHOST_LOST : SANDHOST_UNAVAILABLE,
        url + " answered " + std::to_string(status) + ": " + reply.substr(0, 500));
  }

  std::string url;
  std::string key;
};

class HostedSandbox : public plugin::Sandbox {
 public:
  HostedSandbox(const Service& service, const std::string& id, plugin::ExecTerms terms)
      : service_(service), path_("/sandboxes/" + id), terms_(std::move(terms)) {}

  plugin::ExecTerms exec_terms() override { return terms_; }

  std::string exec(std::string_view command, const sandhost_call& call) override {
    const Json request{{"command", command}, {"timeout_ms", call.timeout_ms}};
    return Json::parse(service_.send("POST", path_ + "/commands", request.dump(), call))
        .at("output");
  }

  void upload(std::string_view path, std::string_view content, const sandhost_call& call) override {
    const std::unique_ptr<char, void (*)(void*)> escaped(
        curl_easy_escape(nullptr, path.data(), static_cast<int>(path.size())), curl_free);
    service_.send("PUT", path_ + "/files?path=" + escaped.get(), std::string(content), call);
  }

  // The host calls this only once, so it does its own retrying.
  void destroy(const sandhost_call& call) override {
    for (int pause_ms = 50;; pause_ms *= 2) {
      try {
        service_.send("DELETE", path_, "", call);
        return;
      } catch (const plugin::Error& error) {
        if (error.code() == SANDHOST_LOST) return;
        if (pause_ms > 2000) throw;
        ::poll(nullptr, 0, pause_ms);
      }
    }
  }

 private:
  const Service& service_;
  std::string path_;
  plugin::ExecTerms terms_;
};

class HostedBackend : public plugin::Backend {
 public:
  HostedBackend(const sandhost_services& /*services*/, const sandhost_backend_config& config)
      : options_(Json::parse(plugin::view(config.options_json))) {
    const char* key = std::getenv("HOSTED_API_KEY");
    service_ = {options_.at("url"), key ? key : "none"};
  }

  bool can_exec() noexcept override { return true; }

  void probe(const sandhost_call& /*call*/, plugin::Report report) override {
    report.isolation("hosted");
    report.ability(SANDHOST_ABILITY_LOOPBACK);
    report.ability(SANDHOST_ABILITY_TERMINAL);
    report.ability(SANDHOST_ABILITY_OWN_ROOT);
    report.enforces("memory", "measured by the guest");
    report.enforces("disk", "measured by the guest");
  }

  plugin::Started create(const sandhost_sandbox_spec& spec, const sandhost_call& call) override {
    plugin::GuestCommand guest;
    guest.seal().watch_memory(spec.memory_bytes).watch_disk(spec.disk_bytes).storage("disk");
    plugin::ExecTerms terms{.max_command_ms = 3'600'000, .guest_flags = guest.arguments()};
    if (options_.value("one_at_a_time", false)) terms.quirks |= SANDHOST_EXEC_ONE_AT_A_TIME;
    if (options_.value("kills_background", false)) terms.quirks |= SANDHOST_EXEC_KILLS_BACKGROUND;

    // The time limit removes a sandbox whose host has died, or never got the reply. The request is
    // not cancelled, since that would leave one too.
    sandhost_call to_the_end = call;
    to_the_end.cancel_fd = -1;
    const Json request{{"name", "sandhost-" + std::to_string(::getpid()) + "-" +
                                    std::string(plugin::view(spec.id))},
                       {"idle_seconds", options_.value("idle", 300'000) / 1000}};
    const Json made = Json::parse(service_.send("POST", "/sandboxes", request.dump(), to_the_end));
    return {std::make_unique<HostedSandbox>(service_, made.at("id"), std::move(terms)), {}};
  }

 private:
  Json options_;
  Service service_;
};

}  // namespace

const sandhost_plugin* sandhost_plugin_entry() {
  static constexpr auto kPlugin = plugin::describe<HostedBackend>("hosted", "1.0", kOptionsSchema);
  return &kPlugin;
}
