#include "docker/leftovers.hpp"

namespace sandhost::bundled::docker {

void Leftovers::remove(Api& api, const std::string& name, const Patience& patience) {
  try {
    api.remove_container(name, patience);
  } catch (const std::exception&) {
    const std::scoped_lock lock(mutex_);
    names_.insert(name);
    throw;
  }
}

void Leftovers::retry(Api& api, const Patience& patience) {
  std::set<std::string> names;
  {
    const std::scoped_lock lock(mutex_);
    names.swap(names_);
  }
  try {
    for (; !names.empty(); names.erase(names.begin()))
      api.remove_container(*names.begin(), patience);
  } catch (const std::exception&) {
    const std::scoped_lock lock(mutex_);
    names_.merge(names);
  }
}

}  // namespace sandhost::bundled::docker
