#include "gke/kubeconfig.hpp"

#include <unistd.h>
#include <yaml-cpp/yaml.h>
#include <sandhost/plugin.hpp>

#include <cstdint>
#include <filesystem>
#include <map>
#include <utility>

#include "gke/proxy.hpp"
#include "posix/files.hpp"
#include "posix/process.hpp"
#include "posix/strings.hpp"
#include "text/base64.hpp"

namespace sandhost::bundled::gke {
namespace {

namespace fs = std::filesystem;
using plugin::Error;

constexpr const char* kAccountFolder = "/var/run/secrets/kubernetes.io/serviceaccount/";
constexpr int kMaxDepth = 16;

[[noreturn]] void misconfigured(const std::string& why) {
  throw Error(SANDHOST_MISCONFIGURED, why);
}

// Every scalar becomes a string, whatever it looks like.
Json json_of(const YAML::Node& node, int depth = 0) {
  if (node.IsScalar()) return node.Scalar();
  Json json;
  if (depth == kMaxDepth) return json;
  for (const auto& item : node) {
    if (node.IsMap()) {
      json[item.first.Scalar()] = json_of(item.second, depth + 1);
    } else {
      json.push_back(json_of(item, depth + 1));
    }
  }
  return json;
}

void make_paths_absolute(Json& entry, const fs::path& folder) {
  for (const std::string key :
       {"certificate-authority", "client-certificate", "client-key", "tokenFile", "exec/command"}) {
    const std::string path = text_at(entry, key);
    if (path.empty() || (key == "exec/command" && !contains(path, "/"))) continue;
    entry[Json::json_pointer("/" + key)] = folder / path;
  }
}

// Merges several files. As with kubectl, the first file that defines a name wins.
class Kubeconfig {
 public:
  explicit Kubeconfig(const Strings& paths) {
    for (const std::string& path : paths) {
      shown_ += (shown_.empty() ? "" : " or ") + path;
      try {
        add(json_of(YAML::Load(read_file(path))), fs::absolute(path).parent_path());
      } catch (const YAML::Exception& error) {
        misconfigured(path + ":" + std::to_string(error.mark.line + 1) +
                      ": this kubeconfig is not valid YAML");
      }
    }
  }

  Json context(const std::string& asked) const {
    if (asked.empty() && current_.empty()) {
      misconfigured("there is no current context in " + shown_ +
                    "; check that it can be read, and set the option `context`, or run `gcloud "
                    "container clusters get-credentials`");
    }
    return find("context", asked.empty() ? current_ : asked);
  }

  Json find(const std::string& kind, const std::string& name) const {
    const auto found = entries_.find({kind, name});
    if (found == entries_.end())
      misconfigured("there is no " + kind + " '" + name + "' in " + shown_ +
                    "; see `kubectl config view`");
    return found->second;
  }

 private:
  void add(const Json& file, const fs::path& folder) {
    if (current_.empty()) current_ = text_at(file, "current-context");
    for (const std::string kind : {"cluster", "context", "user"}) {
      for (const Json& named : at(file, kind + "s")) {
        Json entry = at(named, kind);
        make_paths_absolute(entry, folder);
        entries_.try_emplace({kind, text_at(named, "name")}, entry);
      }
    }
  }

  std::string shown_;
  std::string current_;
  std::map<std::pair<std::string, std::string>, Json> entries_;
};

// Returns the PEM in the field KEY-data, or else in the file that the field KEY names.
std::string pem_in(const Json& entry, const std::string& key) {
  if (const std::string data = text_at(entry, key + "-data"); !data.empty()) {
    const auto pem = text::decode_base64(data);
    if (!pem) misconfigured("the kubeconfig's " + key + "-data is not base64");
    return *pem;
  }
  const std::string path = text_at(entry, key);
  std::string pem = read_file(path);
  if (!path.empty() && pem.empty())
    misconfigured("cannot read the kubeconfig's " + key + ", " + path);
  return pem;
}

// Returns the file that pem_in() reads, or an empty string.
std::string pem_file_in(const Json& entry, const std::string& key) {
  return text_at(entry, key + "-data").empty() ? text_at(entry, key) : "";
}

HttpAddress address_of(const std::string& url) {
  const std::string whole = contains(url, "://") ? url : "https://" + url;
  if (!whole.starts_with("https://") && !whole.starts_with("http://"))
    misconfigured("the cluster's server must be at an https:// address");
  return HttpAddress::parse(whole);
}

KubeContext from_files(const Strings& paths, const std::string& asked_context) {
  const Kubeconfig config(paths);
  const Json context = config.context(asked_context);
  const Json cluster = config.find("cluster", text_at(context, "cluster"));
  const Json user =
      text_at(context, "user").empty() ? Json() : config.find("user", text_at(context, "user"));
  for (const std::string key : {"auth-provider", "username", "as", "as-groups", "as-uid"}) {
    const Json& value = at(user, key);
    if (value.is_string() ? value.get<std::string>().empty() : value.empty()) continue;
    misconfigured("the kubeconfig's user has `" + key +
                  "`, which is not supported; use a certificate, a token or an exec plugin");
  }
  KubeContext found{.server = address_of(text_at(cluster, "server")),
                    .tls = {.ca_pem = pem_in(cluster, "certificate-authority"),
                            .certificate_pem = pem_in(user, "client-certificate"),
                            .key_pem = pem_in(user, "client-key"),
                            .verify = text_at(cluster, "insecure-skip-tls-verify") != "true"},
                    .ca_file = pem_file_in(cluster, "certificate-authority"),
                    .certificate_file = pem_file_in(user, "client-certificate"),
                    .key_file = pem_file_in(user, "client-key"),
                    .tls_server_name = text_at(cluster, "tls-server-name"),
                    .name_space = text_at(context, "namespace"),
                    .user = user};
  found.proxy = find_proxy(found.server, text_at(cluster, "proxy-url"));
  return found;
}

KubeContext from_own_pod() {
  const std::string host = get_env("KUBERNETES_SERVICE_HOST");
  const std::string folder = kAccountFolder;
  if (host.empty() || read_file(folder + "token").empty()) {
    misconfigured(
        "there is no kubeconfig, and this is not a pod with a service account; run `gcloud "
        "container clusters get-credentials`, or set KUBECONFIG");
  }
  const auto port = static_cast<uint16_t>(to_number(get_env("KUBERNETES_SERVICE_PORT")));
  const HttpAddress server = address_of(url::HostPort{host, port}.text());
  return {.server = server,
          .proxy = find_proxy(server, ""),
          .tls = {.ca_pem = read_file(folder + "ca.crt")},
          .ca_file = folder + "ca.crt",
          .name_space = trimmed(read_file(folder + "namespace")),
          .user = {{"tokenFile", folder + "token"}}};
}

}  // namespace

KubeContext find_context(const Json& options) {
  Strings paths = options.contains("kubeconfig") ? Strings{options["kubeconfig"]}
                                                 : split(get_env("KUBECONFIG"), ':');
  const std::string default_path = get_env("HOME") + "/.kube/config";
  if (paths.empty() && ::access(default_path.c_str(), F_OK) == 0) paths.push_back(default_path);
  KubeContext found =
      paths.empty() ? from_own_pod() : from_files(paths, text_at(options, "context"));
  found.name_space = options.value("namespace", found.name_space);
  if (found.name_space.empty()) found.name_space = "default";
  return found;
}

}  // namespace sandhost::bundled::gke
