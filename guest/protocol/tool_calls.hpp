// How code in a sandbox calls its caller's tools.
//
// The `tools` job makes a folder, with the host's files and some FIFOs. They are FIFOs because
// a shell can use one, and because some sandboxes may make no socket. To connect, a client reads
// one character C from the FIFO `free`, and then opens `C.answers` and `C.calls` in that order. A
// connection carries one call at a time, and closing it withdraws that call.
//
// A call is a list of fields, each followed by a NUL, and then one more NUL. The first field is the
// tool's name. The rest is either one JSON object, or the words of a command line with a "+" before
// each.
//
// An answer is "STATUS LENGTH\n" and then LENGTH bytes. If STATUS is `ok`, the bytes are the
// result: JSON, or for a command line what it is to print. Otherwise STATUS is the name of an
// error, and the bytes are its message.
//
// The guest only relays these bytes. Each of the job's `out` frames is a connection's number and
// what has come from it, which is nothing once it has closed. The job's input is a series of
// frames, as codec.hpp defines them, in which a connection's number stands for the channel.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace sandhost::protocol {

// Each of these characters names one connection, so their count limits the calls under way.
inline constexpr std::string_view kToolConnectionNames =
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_+";
inline constexpr size_t kToolConnectionNumberBytes = 4;

// These are in the folder. The first is node's client, and the second has a command for each tool.
inline constexpr std::string_view kNodeToolClient = "client.cjs";
inline constexpr std::string_view kToolCommands = "bin";

// A file that clients need. Its path is relative to the folder.
struct ToolFile {
  std::string path;
  std::string content;
  static void fields(auto& self, auto& io) { io(self.path, self.content); }
};

// Asks the guest to make the folder, and to relay calls until the job is stopped.
struct ToolFolder {
  std::vector<ToolFile> files;
  static void fields(auto& self, auto& io) { io(self.files); }
};

}  // namespace sandhost::protocol
