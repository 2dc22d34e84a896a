// Sends messages to the guest. src/processes/driver_connection.hpp describes them.
'use strict';

const fs = require('fs');
const util = require('util');

const MAX_TEXT = 1 << 18;
// Marks the error for a tool that is not installed, without which no code can run.
const MISSING = Symbol('missing');
// A cell may declare a global of this name.
const {Buffer} = require('buffer');

// Writes all of `bytes` synchronously, even if `fd` is non-blocking.
function writeAll(fd, bytes) {
  for (let done = 0; done < bytes.length;) {
    try {
      done += fs.writeSync(fd, bytes, done);
    } catch (error) {
      if (error.code !== 'EAGAIN') throw error;
    }
  }
}

function send(kind, ...fields) {
  const body = fields.map((field) => field.replaceAll('\0', '\ufffd')).join('\0');
  writeAll(3, Buffer.from(`${kind} ${Buffer.byteLength(body)}\n${body}`));
}

// Sends an `error` message, without the driver's own frames. `relocate` may correct the positions
// in the stack.
function report(thrown, relocate = (text) => text) {
  if (thrown?.[MISSING]) return send('missing', thrown.message);
  const isError = util.types.isNativeError(thrown) || thrown instanceof Error;
  const message = isError ? String(thrown.message) : util.inspect(thrown);
  const lines = String((isError && thrown.stack) || message).split('\n');
  const isOurs = (line) => /^\s+at .*(node:|\[eval\]|sandhost:|eval at |new Promise )/.test(line);
  const traceback = relocate(lines.filter((line) => !isOurs(line)).join('\n')) + '\n';
  const name = isError ? String(thrown.name) : 'Error';
  send('error', name, message.slice(0, MAX_TEXT), traceback.slice(-MAX_TEXT));
}

module.exports = {
  MISSING,
  writeAll,
  send,
  report
};
