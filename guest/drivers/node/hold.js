// Holds `node main.js` until its request arrives. node loads this as a preload, just before it
// opens the script. src/jobs/held_script.hpp explains which requests it serves.
//
// node compiles each of its own functions at the first call, so the steps of a run are rehearsed.
'use strict';

const {Console} = require('console');
const fs = require('fs');
const Module = require('module');
const net = require('net');
const {prepareQuickExit} = require('./quick_exit');

// The guest puts this before any other options.
const OPTION = '--require=/dev/fd/4';
const buffer = Buffer.alloc(1 << 14);

function removeOption() {
  const others = process.env.NODE_OPTIONS.slice(OPTION.length);
  if (others)
    process.env.NODE_OPTIONS = others.slice(1);
  else
    delete process.env.NODE_OPTIONS;
  // A worker inherits the option itself, so its path must go on naming a module.
  fs.closeSync(4);
  if (fs.openSync('/dev/null', 'r') !== 4) process.exit(1);
}

function rehearseLoading() {
  // Another option could have this file loaded later, or by the user's own hooks.
  if (process.env.NODE_OPTIONS) return;
  const path = `${process.cwd()}/.sandhost-rehearsal.js`;
  fs.writeFileSync(path, 'require("fs")');
  try {
    Module.runMain(path);
  } finally {
    fs.unlinkSync(path);
  }
  delete process.mainModule;
}

function forgetModules() {
  for (const cache of [Module._cache, Module._pathCache]) {
    for (const key of Object.keys(cache)) delete cache[key];
  }
}

// Sends `ready` as a script prints a line. Making process.stdout or process.stderr would change the
// mode of its pipe, so neither is used, and nor are colours, whose module makes the second.
function announce() {
  const stdout = new net.Socket({fd: 3, readable: false, writable: true}).unref();
  stdout._handle.setBlocking(true);
  new Console({stdout, colorMode: false}).log('ready', 0);
  // A tick that was left waiting would show in the stacks of the script's promises.
  process._tickCallback();
}

// Returns the fields of the message in the buffer's first `size` bytes, if it is complete.
function parse(size) {
  const text = buffer.latin1Slice(0, size);
  const start = text.indexOf('\n') + 1;
  if (start && size === start + Number(text.slice('go '.length, start)))
    return buffer.utf8Slice(start, size).split('\0');
}

function receive() {
  for (let size = 0, count; (count = fs.readSync(3, buffer, size, buffer.length - size, null));) {
    const fields = parse(size += count);
    if (fields) return fields;
  }
  process.exit(0);
}

// A variable moves to the end of the environment, where a new process would have it.
function setVariable(entry) {
  const name = entry.slice(0, entry.indexOf('='));
  delete process.env[name];
  process.env[name] = entry.slice(name.length + 1);
}

// Makes node start the script through script.js, as it does after a cold start.
function useScriptDriver() {
  const {runMain} = Module;
  Module.runMain = () => {
    Module.runMain = runMain;
    require('./script');
  };
}

removeOption();
require('./module_hooks');
rehearseLoading();
forgetModules();
// These two calls only compile the functions.
parse(buffer.write('go 2\n0\0'));
fs.writeSync(3, '');
const allowQuickExit = prepareQuickExit();
const realUptime = process.uptime;
const heldAt = realUptime();
announce();

const fields = receive();
const waited = realUptime() - heldAt;
process.uptime = function uptime() {
  return realUptime() - waited;
};
for (let i = 1; i < fields.length - 1; i++) setVariable(fields[i]);
if (fields.at(-1))
  useScriptDriver();
else
  allowQuickExit();
fs.writeSync(3, 'started 0\n');
