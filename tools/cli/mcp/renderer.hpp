// Reaches the renderer that the Python adapters use, so that every model sees the same thing.
#pragma once

#include <sandhost/result.hpp>

#include <sys/types.h>

#include <cstddef>
#include <optional>
#include <string>

#include "mcp/protocol.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::cli::mcp {

// Owns a Python process that runs python/sandhost/rendering/helper.py. What sandboxed code has
// displayed is thus never parsed in the server itself.
//
// Each method returns MCP's content blocks. It waits for the process, whose work on one result is
// bounded, and replaces a process that has died or does not answer.
class Renderer {
 public:
  // `untrusted_folder` is where sandboxed code can write, if anywhere. No Python in it is used.
  // Throws Error if no Python can run the renderer.
  Renderer(std::optional<size_t> max_chars, const std::string& untrusted_folder);
  Renderer(const Renderer&) = delete;
  Renderer& operator=(const Renderer&) = delete;
  ~Renderer() { stop(); }

  Json render(const Result& result);
  // Returns a file's text from the character at `offset`, with no change but a cut.
  Json render_file(const std::string& text, size_t offset);
  Json render_listing(const std::string& text);

 private:
  bool start();
  void stop();
  Json ask(Json request);
  Json read_reply() const;

  std::optional<size_t> max_chars_;
  // The interpreters to try, in order.
  Strings pythons_;
  pid_t process_ = 0;
  Fd requests_;
  Fd replies_;
};

}  // namespace sandhost::cli::mcp
