#include "gke/manifests.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "posix/strings.hpp"
#include "text/base64.hpp"
#include "text/digest.hpp"

namespace sandhost::bundled::gke {
namespace {

constexpr const char* kComputeClassLabel = "cloud.google.com/compute-class";
constexpr const char* kGpuResource = "nvidia.com/gpu";
constexpr const char* kScriptPath = "/.sandhost-request/script";
constexpr double kDefaultCpuRequest = 0.1;
constexpr uint64_t kDefaultMemoryRequest = uint64_t{256} << 20;
// A pod cannot tell a slow host from a dead one, so this is how long it may outlive its host. The
// timeout does not grow with start_timeout, most of which is spent before the pod runs.
constexpr int64_t kDefaultAttachTimeoutMs = 20'000;
constexpr uint64_t kEvictionHeadroomBytes = uint64_t{4} << 30;
constexpr int kJobTtlSeconds = 120;
constexpr unsigned kNobody = 65534;
constexpr unsigned kFirstUniqueUser = 1'500'000'000;

// Picks one of 2^28 user ids by the sandbox's id, so that two sandboxes almost never share one.
unsigned unique_user(const sandhost_sandbox_spec& spec) {
  return kFirstUniqueUser +
         std::stoul(text::digest(plugin::view(spec.id)).substr(0, 7), nullptr, 16);
}

void add_volume(Json& pod, const std::string& target, const char* kind, const Json& source) {
  const std::string name = "volume-" + std::to_string(pod["volumes"].size());
  pod["volumes"].push_back({{"name", name}, {kind, source}});
  pod["containers"][0]["volumeMounts"].push_back(
      {{"name", name}, {"mountPath", target}, {"readOnly", std::string_view(kind) != "emptyDir"}});
}

Json config_map(const Json& metadata, const char* key, std::string_view content) {
  return {{"apiVersion", "v1"},
          {"kind", "ConfigMap"},
          {"metadata", metadata},
          {"immutable", true},
          {"binaryData", {{key, text::encode_base64(content)}}}};
}

}  // namespace

Manifests::Manifests(Json options, const std::string& guest_path)
    : options_(std::move(options)),
      guests_(guest_path),
      runtime_class_(options_.value("runtime_class", "gvisor")),
      is_gvisor_(names_gvisor(runtime_class_)),
      storage_(storage_in(options_)),
      limits_processes_(is_gvisor_ || !options_.contains("user")) {
  if (runtime_class_ == "none") runtime_class_.clear();
  if (const std::string selected = selected_architecture(); !selected.empty())
    guests_.for_architecture(selected, "the `node_selector`");
  for (const Json& mount : at(options_, "mounts")) check_mount_target(mount["target"]);
}

void Manifests::describe(plugin::Report& report) const {
  describe_container(report, runtime_class_, is_gvisor_, storage_);
  if (wants_data_link(options_)) report.ability(SANDHOST_ABILITY_MNT_DATA);
  report.enforces("memory", is_gvisor_ ? "measured many times a second" : "the container's cgroup");
  report.enforces("cpus", "the container's cgroup");
  if (limits_processes_) report.enforces("processes", "RLIMIT_NPROC");
  report.enforces("gpus", std::string("asked of the cluster as ") + kGpuResource);
  report.note("the image is " + options_.value("image", kDefaultImage));
}

std::string Manifests::selected_architecture() const {
  return options_.value("node_selector", Json::object()).value(kArchitectureLabel, "");
}

bool Manifests::has_compute_class() const {
  return at(options_, "node_selector").contains(kComputeClassLabel);
}

std::chrono::milliseconds Manifests::attach_timeout() const {
  return std::chrono::milliseconds(options_.value("attach_timeout", kDefaultAttachTimeoutMs));
}

plugin::GuestCommand Manifests::guest_command(const sandhost_sandbox_spec& spec) const {
  plugin::GuestCommand command = ContainerPlan(spec, is_gvisor_, storage_).guest_command;
  // The workspace is a subfolder, because root owns a volume's top folder, and that breaks git, tar
  // and cp -a.
  command.workspace("/sandbox/workspace");
  if (limits_processes_ && spec.processes) {
    // The guest's attacher, or the player of its script, counts against the limit too.
    command.processes(spec.processes + 1);
  }
  return command;
}

Json Manifests::guest_config_map(const GuestBinary& guest) {
  return config_map({{"name", guest.name}, {"labels", {{kKindLabel, "guest"}}}}, kGuestName,
                    guest.content);
}

Json Manifests::resources(const sandhost_sandbox_spec& spec) const {
  const Json asked = options_.value("requests", Json::object());
  const uint64_t memory = ContainerPlan(spec, is_gvisor_, storage_).memory_bytes;
  const auto millicpus =
      static_cast<uint32_t>(std::lround(asked.value("cpus", kDefaultCpuRequest) * 1000));
  Json limits{{"cpu", std::to_string(spec.millicpus) + "m"}, {"memory", std::to_string(memory)}};
  if (spec.gpus) limits[kGpuResource] = std::to_string(spec.gpus);
  Json requests{
      {"cpu", std::to_string(std::min(millicpus, spec.millicpus)) + "m"},
      {"memory", std::to_string(std::min(asked.value("memory", kDefaultMemoryRequest), memory))}};
  // A node that is short of disk first evicts the pods that use more than they have requested.
  if (storage_ == Storage::disk) requests["ephemeral-storage"] = std::to_string(spec.disk_bytes);
  return {{"limits", limits}, {"requests", requests}};
}

Json Manifests::writable_volume(const sandhost_sandbox_spec& spec) const {
  if (storage_ == Storage::memory) {
    const uint64_t size = ContainerPlan(spec, is_gvisor_, storage_).tmpfs.bytes;
    return {{"medium", "Memory"}, {"sizeLimit", std::to_string(size)}};
  }
  // The kubelet enforces this size by evicting the pod, so it lies beyond all that the guest lets
  // by.
  return {{"sizeLimit", std::to_string((2 * spec.disk_bytes) + kEvictionHeadroomBytes)}};
}

Json Manifests::container(const sandhost_sandbox_spec& spec,
                          const plugin::GuestCommand& command) const {
  Json variables;
  for (const auto& [name, value] :
       Labels{{"HOME", "/tmp"}, {"TMPDIR", "/tmp"}, {"USER", "sandbox"}}) {
    variables.push_back({{"name", name}, {"value", value}});
  }
  const std::string pull = options_.value("pull", "missing");
  return {{"name", "sandbox"},
          {"image", options_.value("image", kDefaultImage)},
          {"imagePullPolicy", pull == "always"  ? "Always"
                              : pull == "never" ? "Never"
                                                : "IfNotPresent"},
          {"command", command.arguments()},
          {"workingDir", "/sandbox"},
          {"env", variables},
          {"resources", resources(spec)},
          {"securityContext",
           {{"allowPrivilegeEscalation", false},
            {"readOnlyRootFilesystem", true},
            {"capabilities", {{"drop", {"ALL"}}}}}}};
}

void Manifests::add_placement(Json& pod, const std::string& architecture, bool has_gpus) const {
  pod["nodeSelector"] = at(options_, "node_selector");
  if (!has_compute_class()) {
    pod["nodeSelector"][kArchitectureLabel] = architecture;
    pod["nodeSelector"]["kubernetes.io/os"] = "linux";
  }
  Json& tolerations = pod["tolerations"] = options_.value("tolerations", Json::array());
  if (!runtime_class_.empty()) pod["runtimeClassName"] = runtime_class_;
  if (is_gvisor_) {
    tolerations.push_back({{"key", "sandbox.gke.io/runtime"},
                           {"operator", "Equal"},
                           {"value", "gvisor"},
                           {"effect", "NoSchedule"}});
  }
  // GKE taints its Arm nodes, to keep programs for x86 off them.
  if (architecture == "arm64") {
    tolerations.push_back({{"key", kArchitectureLabel},
                           {"operator", "Equal"},
                           {"value", "arm64"},
                           {"effect", "NoSchedule"}});
  }
  if (has_gpus)
    tolerations.push_back(
        {{"key", kGpuResource}, {"operator", "Exists"}, {"effect", "NoSchedule"}});
}

Json Manifests::pod_spec(const PodPlan& plan, const sandhost_sandbox_spec& spec,
                         plugin::GuestCommand command) const {
  if (wants_data_link(options_)) command.link(kDataLink);
  if (!plan.canaries.empty()) command.canary(plan.canaries);
  const unsigned user = options_.value("user", is_gvisor_ ? kNobody : unique_user(spec));
  Json pod{
      {"restartPolicy", "Never"},
      {"terminationGracePeriodSeconds", 1},
      {"automountServiceAccountToken", false},
      {"enableServiceLinks", false},
      {"hostname", "sandbox"},
      // With these settings a name look-up fails at once, and reveals nothing about the cluster.
      {"dnsPolicy", "None"},
      {"dnsConfig", {{"nameservers", {"127.0.0.1"}}}},
      {"securityContext",
       {{"runAsNonRoot", true},
        {"runAsUser", user},
        {"runAsGroup", user},
        {"seccompProfile", {{"type", "RuntimeDefault"}}}}},
      {"containers", Json::array({container(spec, command)})}};
  add_placement(pod, plan.architecture, spec.gpus > 0);
  for (const Json& secret : at(options_, "pull_secrets"))
    pod["imagePullSecrets"].push_back({{"name", secret}});
  // Linux hides a process whose program is unreadable from its first instruction, so code cannot
  // take the fds of an attacher as it starts. gVisor cannot run such a program, and a class of any
  // name may be gVisor.
  const int mode = runtime_class_.empty() || contains(runtime_class_, "kata") ? 0111 : 0555;
  add_volume(pod, kGuestFolder, "configMap", {{"name", plan.guest.name}, {"defaultMode", mode}});
  for (const char* folder : {"/sandbox", "/tmp"})
    add_volume(pod, folder, "emptyDir", writable_volume(spec));
  if (wants_var_tmp(options_)) add_volume(pod, kVarTmp, "emptyDir", writable_volume(spec));
  if (wants_data_link(options_))
    add_volume(pod, kDataLinkFolder, "emptyDir", {{"medium", "Memory"}, {"sizeLimit", "1Mi"}});
  for (const Json& mount : at(options_, "mounts")) {
    add_volume(pod, mount["target"], "persistentVolumeClaim",
               {{"claimName", mount["claim"]}, {"readOnly", true}});
  }
  return pod;
}

Json Manifests::pod(const PodPlan& plan, const sandhost_sandbox_spec& spec,
                    Clock::duration time_left) const {
  const std::chrono::milliseconds wait(
      std::clamp<int64_t>(time_left / 1ms, 1, attach_timeout().count()));
  return {{"apiVersion", "v1"},
          {"kind", "Pod"},
          {"metadata", {{"name", plan.name()}, {"labels", sandbox_labels(plan.id, time_left)}}},
          {"spec", pod_spec(plan, spec, guest_command(spec).detached(wait))}};
}

Json Manifests::job(const PodPlan& plan, const sandhost_sandbox_spec& spec,
                    Clock::duration lifetime) const {
  plugin::GuestCommand command = guest_command(spec);
  command.replay(kScriptPath);
  const std::string name = plan.name();
  Json pod = pod_spec(plan, spec, std::move(command));
  add_volume(pod, "/.sandhost-request", "configMap", {{"name", name}, {"defaultMode", 0444}});
  const Labels labels = sandbox_labels(plan.id, lifetime);
  return {{"apiVersion", "batch/v1"},
          {"kind", "Job"},
          {"metadata", {{"name", name}, {"labels", labels}}},
          {"spec",
           {{"backoffLimit", 0},
            {"podReplacementPolicy", "Failed"},
            {"activeDeadlineSeconds", std::chrono::ceil<std::chrono::seconds>(lifetime).count()},
            {"ttlSecondsAfterFinished", kJobTtlSeconds},
            {"template", {{"metadata", {{"labels", labels}}}, {"spec", pod}}}}}};
}

Json Manifests::script_config_map(const Json& job, std::string_view script) {
  const Json& name = at(job, "metadata/name");
  const Json owner{{"apiVersion", "batch/v1"},
                   {"kind", "Job"},
                   {"name", name},
                   {"uid", at(job, "metadata/uid")}};
  return config_map({{"name", name},
                     {"labels", at(job, "metadata/labels")},
                     {"ownerReferences", Json::array({owner})}},
                    "script", script);
}

}  // namespace sandhost::bundled::gke
