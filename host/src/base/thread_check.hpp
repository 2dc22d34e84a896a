// Assertions about which thread is running. They do nothing when NDEBUG is defined.
#pragma once

#include <cassert>

namespace sandhost::detail {

// True on a thread while it runs a host's event loop. Only Loop sets it.
inline thread_local bool is_loop_thread = false;

// Call this before anything that may block: a plugin call, file I/O or a name look-up.
inline void assert_not_on_loop() {
  assert(!is_loop_thread && "a call that may block was made on the event loop");
}

// Call this before touching state that only the event loop may use.
inline void assert_on_loop() {
  assert(is_loop_thread && "the event loop's state was used from another thread");
}

}  // namespace sandhost::detail
