#include "stream/input_forwarder.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstddef>

namespace sandhost::guest {

void InputForwarder::watch(Poller& poller, const Fd& target) const {
  if (!pending_.empty()) poller.want_write(target);
}

bool InputForwarder::flush(const Fd& target, JobChannel& channel) {
  if (!pending_.empty()) {
    const ssize_t count = ::write(target.get(), pending_.bytes().data(), pending_.size());
    if (count < 0 && errno == EAGAIN) return false;
    has_failed_ |= count < 0;
    const size_t done = count < 0 ? pending_.size() : static_cast<size_t>(count);
    pending_.consume(done);
    channel.acknowledge(done);
  }
  return ended_ && pending_.empty();
}

}  // namespace sandhost::guest
