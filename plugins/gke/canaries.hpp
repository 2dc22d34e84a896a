// Finds the addresses that a sandbox must fail to reach before it may run code. Such a failure
// proves something only if the address would otherwise answer.
#pragma once

#include <mutex>
#include <string>

#include "gke/kube_client.hpp"
#include "gke/manifests.hpp"

namespace sandhost::bundled::gke {

// Thread-safe.
class Canaries {
 public:
  // Both arguments must outlive this object.
  Canaries(KubeClient& client, const Manifests& manifests)
      : client_(client), manifests_(manifests) {}

  // Returns the value for the guest's --canary, which is empty if the options turn the check off.
  // Throws Error(SANDHOST_REFUSED) if no address is shown to answer.
  std::string addresses(const Deadline& deadline);
  // Returns a line for `doctor` that names the addresses, and what shows that they answer.
  std::string describe(const Deadline& deadline);

 private:
  struct Found {
    Strings addresses;
    // For each source of addresses, a phrase that lists them and says why they are trusted.
    Strings evidence;

    void add(const Strings& candidates, const std::string& why);
  };

  bool is_off() const;
  Found current(const Deadline& deadline);
  Found discover(const Deadline& deadline);

  KubeClient& client_;
  const Manifests& manifests_;
  std::mutex mutex_;
  Found found_;
  // This is not the steady clock, which stops while the machine is suspended.
  std::chrono::system_clock::time_point found_at_;
};

}  // namespace sandhost::bundled::gke
