#include "link/shell_commands.hpp"

#include <sandhost/guest.h>
#include <sandhost/result.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/error_text.hpp"
#include "base/random.hpp"
#include "text/base64.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kSmallestEngineLimit = 2048;
// Linux takes no argument of more than 128 KiB, and `sh -c` gets the whole line as one.
constexpr size_t kLongestShellLine = 120'000;
// A request or a reply has less than this beside its piece of the stream.
constexpr size_t kRelayOverheadBytes = 128;
constexpr size_t kMaxOtherTextBytes = 2000;
constexpr std::string_view kMachineMark = "sandhost-machine=";

std::string shell_word(std::string_view word) {
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

void require_of_terms(bool holds, const std::string& otherwise) {
  if (!holds) throw Error(ErrorCode::misconfigured, "in the plugin's exec terms, " + otherwise);
}

std::optional<protocol::RelayReply> decode_reply(std::string_view base64) {
  const std::string bytes = text::decode_base64(base64).value_or("");
  const std::optional<std::string_view> message = protocol::strip_checksum(bytes);
  try {
    if (message) return protocol::decode<protocol::RelayReply>(*message);
  } catch (const protocol::ProtocolError&) {
    return std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

ShellCommands::ShellCommands(EngineTerms terms)
    : terms_(std::move(terms)),
      folder_(terms_.folder + "/sandhost-" + random_hex(8)),
      key_(random_hex(protocol::kResumeKeyBytes)) {
  require_of_terms(terms_.folder.starts_with('/'),
                   "the folder " + quote(terms_.folder) + " must be absolute");
  require_of_terms(
      std::min(terms_.max_command_bytes, terms_.max_output_bytes) >= kSmallestEngineLimit,
      fmt::format("max_command_bytes and max_output_bytes must be at least {}",
                  kSmallestEngineLimit));
  require_of_terms(terms_.max_command_time >= Duration(1000),
                   "max_command_ms must be at least 1000");
  require_of_terms(!terms_.is_one_at_a_time || !terms_.kills_background,
                   "the two quirks cannot go together, because the guest's own command would keep "
                   "every other from running; use the extension replay/1 for such an engine");
  terms_.max_command_bytes = std::min(terms_.max_command_bytes, kLongestShellLine);
  terms_.max_output_bytes = std::min(terms_.max_output_bytes, kMaxCommandOutputBytes);
  require_of_terms(inline_room(true) > 0,
                   "the folder and the guest's flags do not fit in max_command_bytes");
}

std::string ShellCommands::prepare() const {
  return fmt::format("mkdir -p {} 2>&1 && echo {}$(uname -m)=", shell_word(folder_), kMachineMark);
}

// Making `started` succeeds only once. Without that, a late copy of this command could start a new
// guest, to which late copies of others would give the code again. The upload is copied because it
// may be another user's, and because a late copy of it would overwrite the running program.
std::string ShellCommands::start() const {
  std::string guest = "../sandhost-guest " SANDHOST_GUEST_RELAYED " " + key_;
  for (const std::string& flag : terms_.guest_flags) guest += " " + shell_word(flag);
  return fmt::format(
      "(cd {} && mkdir started 2>/dev/null && cp upload sandhost-guest && rm -f upload && "
      "chmod 700 sandhost-guest && mkdir workspace && cd workspace && {}) 2>&1",
      shell_word(folder_),
      // `cat` ends when the guest closes its output, which it does once it is ready.
      terms_.kills_background ? guest + " </dev/null; :"
                              : "(" + guest + " </dev/null 2>&1 &) | cat");
}

std::string ShellCommands::relay_line(std::string_view argument, bool starts_guest) const {
  return fmt::format("{}{} {} {} 2>&1", starts_guest ? start() + "; " : "",
                     shell_word(folder_ + "/sandhost-guest"), SANDHOST_GUEST_RELAY, argument);
}

size_t ShellCommands::inline_room(bool starts_guest) const {
  const size_t taken = relay_line("", starts_guest).size();
  const size_t room =
      (terms_.max_command_bytes - std::min(taken, terms_.max_command_bytes)) / 4 * 3;
  return room - std::min(room, kRelayOverheadBytes);
}

RelayCommand ShellCommands::relay(const protocol::RelayRequest& request, bool starts_guest) const {
  std::string message = protocol::add_checksum(protocol::encode(request));
  if (request.bytes.size() <= inline_room(starts_guest))
    return {relay_line(text::encode_base64(message), starts_guest)};
  return {relay_line(shell_word(protocol::kRelayFileMark + request_path()), starts_guest),
          std::move(message)};
}

std::string ShellCommands::hang_up() const {
  const protocol::RelayRequest last{.resume = {key_, UINT64_MAX, UINT64_MAX}};
  return relay(last, false).line;
}

// The last mark is taken, because a terminal may echo the command. The name must be followed by
// "=", which shows that it has not been cut.
std::string read_machine(std::string_view output) {
  const size_t mark = output.rfind(kMachineMark);
  if (mark == std::string_view::npos) return {};
  output.remove_prefix(mark + kMachineMark.size());
  const size_t end = output.find_first_of("=$\n");
  return end != std::string_view::npos && output[end] == '=' ? std::string(output.substr(0, end))
                                                             : "";
}

RelayOutput read_relay_output(std::string_view output) {
  const size_t start = output.find(protocol::kRelayReplyStart);
  const size_t end = output.find(protocol::kRelayReplyEnd);
  const size_t first = start + protocol::kRelayReplyStart.size();
  RelayOutput read;
  if (start != std::string_view::npos && end != std::string_view::npos && first <= end)
    read.reply = decode_reply(output.substr(first, end - first));
  if (!read.reply && std::min(start, end) != std::string_view::npos) read.cut_at = output.size();
  // An output that has lost its start holds only the reply's base64.
  if (start <= end)
    read.other_text = trimmed(std::string(output.substr(0, std::min(start, kMaxOtherTextBytes))));
  return read;
}

// An eighth is left for line ends, and for what the engine adds.
size_t reply_room(size_t output_bytes) {
  const size_t room = (output_bytes - (output_bytes / 8)) / 4 * 3;
  return std::max(room, 2 * kRelayOverheadBytes) - kRelayOverheadBytes;
}

}  // namespace sandhost::detail
