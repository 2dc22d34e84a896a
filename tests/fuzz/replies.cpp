// Checks that whatever a command of the exec extension prints, the host reads a reply or none, and
// keeps a bounded part of the rest. The same bytes are also tried behind a valid checksum.
#include <string>

#include "fuzzing.hpp"
#include "link/shell_commands.hpp"
#include "text/base64.hpp"

namespace sandhost::detail {

void try_input(std::string_view input) {
  const std::string checked = std::string(protocol::kRelayReplyStart) +
                              text::encode_base64(protocol::add_checksum(std::string(input))) +
                              std::string(protocol::kRelayReplyEnd);
  for (const std::string_view output : {input, std::string_view(checked)}) {
    const RelayOutput read = read_relay_output(output);
    check_invariant(!read.reply || read.cut_at == 0, "a whole reply is not cut");
    check_invariant(!read.reply || read.reply->bytes.size() < output.size(), "no byte is made up");
    check_invariant(read.other_text.size() <= 2000, "other text is bounded");
    check_invariant(reply_room(read.cut_at) > 0, "a reply always has room");
  }
  check_invariant(read_machine(input).find('\n') == std::string::npos, "a machine has one line");
}

}  // namespace sandhost::detail
