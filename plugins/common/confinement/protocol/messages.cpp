#include "common/confinement/protocol/messages.hpp"

#include <string>
#include <vector>

namespace sandhost::bundled::confinement {

bool send_reply(int socket, ReplyCode code, std::string_view reason, int fd) {
  return send_message(socket, static_cast<char>(code) + std::string(reason),
                      fd < 0 ? std::vector<int>() : std::vector<int>{fd});
}

}  // namespace sandhost::bundled::confinement
