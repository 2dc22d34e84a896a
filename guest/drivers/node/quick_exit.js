// Reports the end of a held script without waiting for node to exit, which takes longer than a
// small script does. That is done only if nothing is left that could print, or change a file or the
// status.
'use strict';

const {readSync, writeSync} = require('fs');
const {_cache: modules} = require('module');

// These variables can make node write something as it exits.
const HAS_WORK_AT_EXIT = /^NODE_(OPTIONS|V8_COVERAGE|COMPILE_CACHE|DEBUG)/;

const isForConsole = (builtin) => builtin.endsWith('internal/util/colors');

// Returns a function to call just before a CommonJS script starts.
function prepareQuickExit() {
  if (Object.keys(process.env).some((name) => HAS_WORK_AT_EXIT.test(name))) return () => {};
  const {emit, reallyExit, moduleLoadList, _events: events} = process;
  const byte = Buffer.alloc(1);
  let builtins;

  // Any other file may have loaded an addon, and a built-in module such as `v8` may keep a log.
  const isPlain = () => moduleLoadList.slice(builtins).every(isForConsole) &&
      Object.keys(modules).length <= 1 && process.emit === emit &&
      process.reallyExit === reallyExit;

  // After a failure, node still has to print the error.
  function leave(status) {
    if (status !== 0 || !isPlain()) return;
    writeSync(3, 'done 1\n0');
    // The guest closes the socket if it wants a real exit.
    readSync(3, byte, 0, 1, null);
  }

  // The listener is inherited, so that the script cannot see it. One of the script's own ends it.
  const hidden = {
    __proto__: null,
    get exit() { return process._exiting ? leave : undefined; },
    set exit(listener) { Object.setPrototypeOf(events, null).exit = listener; },
  };
  // These calls only compile the functions.
  isPlain();
  leave(hidden.exit);
  if (!events.exit) Object.setPrototypeOf(events, hidden);
  return () => (builtins = moduleLoadList.length);
}

module.exports = {prepareQuickExit};
