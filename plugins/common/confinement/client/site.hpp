#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "common/child_process.hpp"
#include "common/confinement/client/cgroups.hpp"
#include "common/confinement/client/orders.hpp"
#include "common/confinement/client/view.hpp"

namespace sandhost::bundled::local {

inline constexpr std::string_view kNamespacesCure =
    "To allow them: on Ubuntu, give sandhost-local-helper an AppArmor profile with `userns,`; in a "
    "container, relax its seccomp profile and /proc masks; elsewhere see the sysctl "
    "user.max_user_namespaces";

uint32_t available_cpus();
// Removes the folders that dead hosts have left in $TMPDIR, and returns their paths.
Strings remove_abandoned_workspaces(bool dry_run);

// A running helper with its root and cgroups: the place where a backend's sandboxes are made.
// Each of them keeps it alive.
class Site : public std::enable_shared_from_this<Site> {
 public:
  // Throws NoNamespaces where they are wanted and denied. `on_view` is called before any of the
  // view is mounted.
  Site(const Settings& settings, bool use_namespaces, uint32_t gpus, const sandhost_call& call,
       const std::function<void(const View&)>& on_view = {});

  bool is_gone() const { return orders_->server_is_gone(); }
  bool uses_namespaces() const { return use_namespaces_; }
  const View& view() const { return *view_; }
  // Removes the cgroups that dead hosts have left beside this one's, and returns their paths.
  Strings remove_abandoned_cgroups(bool dry_run) const;
  void describe(plugin::Report& report) const;

  // Forked from a template if that is given.
  plugin::Started make_sandbox(const sandhost_sandbox_spec& spec, const sandhost_call& call,
                               const Orders* from_template = nullptr);
  // Confines one of the settings' programs in the guest's place. Its fds 0 to 2 are a pipe, whose
  // other end is the stream, and `fds` follow. Only those limits hold that a cgroup enforces.
  plugin::Started start_program(const Strings& arguments, std::vector<int> fds,
                                const sandhost_sandbox_spec& spec, const sandhost_call& call);
  bool limits_cpus() const { return cgroups_->limits() & SANDHOST_LIMIT_CPUS; }
  std::unique_ptr<plugin::Template> make_template(const sandhost_template_spec& spec,
                                                  const sandhost_call& call);

 private:
  Plan make_plan(const Settings& settings) const;
  void prepare_order(const Plan& plan);
  plugin::Started place(const Orders& server, const Order& order, FdPair stream,
                        std::vector<int> fds, const sandhost_sandbox_spec& spec,
                        const sandhost_call& call);
  Order order_for(const sandhost_sandbox_spec& spec);

  bool use_namespaces_;
  unsigned user_;
  std::optional<View> view_;
  Order common_;
  std::atomic<uint32_t> next_cpu_ = 0;
  std::once_flag has_swept_;
  // Destroyed last to first: the helper ends when its orders do, and cgroups must be empty.
  std::optional<Cgroups> cgroups_;
  std::optional<ChildProcess> helper_;
  std::optional<Orders> orders_;
};

}  // namespace sandhost::bundled::local
