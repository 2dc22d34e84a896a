// Gives JavaScript a global function for each of its run's tools. The host puts this file in the
// run's folder, which protocol/tool_calls.hpp describes.
'use strict';

// A cell may declare a global of any name, so these are taken from their modules.
const {Buffer} = require('buffer');
const fs = require('fs');
const net = require('net');
const {setTimeout} = require('timers');

const {O_NONBLOCK, O_RDONLY, O_WRONLY} = fs.constants;
// This precedes a number that JSON.stringify or JSON.parse can only carry as a string.
const NUMBER_MARK = `number-${Math.random().toString(36).slice(2)}:`;
const ENDED = 'the run that had this tool has ended';

// `kind` is the name of the exception that the tool raised.
class ToolError extends Error {
  constructor(message, kind = 'ToolError') {
    super(message);
    this.kind = kind;
  }
}
ToolError.prototype.name = 'ToolError';

const openFifo = (name, mode) => fs.openSync(`${__dirname}/${name}`, mode | O_NONBLOCK);

// Returns the name of a connection that is free, if there is one.
function claimConnection() {
  const free = openFifo('free', O_RDONLY);
  try {
    const name = Buffer.alloc(1);
    if (fs.readSync(free, name) === 0) throw new ToolError(ENDED);
    return name.toString();
  } catch (error) {
    if (error.code !== 'EAGAIN') throw error;
  } finally {
    fs.closeSync(free);
  }
}

async function openConnection() {
  let name;
  while (!(name = claimConnection())) await new Promise((resolve) => setTimeout(resolve, 1));
  const answers = new net.Socket({fd: openFifo(`${name}.answers`, O_RDONLY), writable: false});
  const calls = new net.Socket({fd: openFifo(`${name}.calls`, O_WRONLY), readable: false});
  return {answers, calls};
}

// Calls take turns to connect, so that only one of them polls while every connection is in use.
let lastConnection = Promise.resolve();
const connect = () => (lastConnection = lastConnection.then(openConnection, openConnection));

// Sends a call, and returns the status and the body of its answer.
async function exchange(call) {
  let answers, calls;
  try {
    ({answers, calls} = await connect());
    calls.on('error', () => answers.destroy()).write(call);
    const pieces = [];
    let size = 0, header;
    for await (const piece of answers) {
      pieces.push(piece);
      size += piece.length;
      header ??= /^(\S+) (\d+)\n/.exec(Buffer.concat(pieces).toString('latin1', 0, 256));
      if (header && size >= header[0].length + Number(header[2]))
        return [header[1], Buffer.concat(pieces).toString('utf8', header[0].length)];
    }
  } catch (error) {
    if (!['ENOENT', 'ENXIO', 'ERR_STREAM_PREMATURE_CLOSE'].includes(error.code)) throw error;
  } finally {
    calls?.destroy();
  }
  throw new ToolError(ENDED);
}

// `this[key]` is the value before its own toJSON has run.
function toJsonValue(key, value) {
  const original = this[key];
  if (original instanceof Uint8Array) return {$bytes: Buffer.from(original).toString('base64')};
  if (original instanceof Map) return Object.fromEntries(original);
  if (original instanceof Set || ArrayBuffer.isView(original)) return [...original];
  const isOdd = typeof value === 'bigint' || (typeof value === 'number' && !Number.isFinite(value));
  return isOdd ? `${NUMBER_MARK}${value}` : value;
}

// A BigInt, NaN and the infinities are written as Python reads them.
function stringify(value) {
  const marked = new RegExp(`"${NUMBER_MARK}([^"]*)"`, 'g');
  return JSON.stringify(value, toJsonValue).replace(marked, '$1');
}

function fromJsonValue(key, value) {
  if (typeof value === 'string' && value.startsWith(NUMBER_MARK)) {
    const text = value.slice(NUMBER_MARK.length);
    return /\d/.test(text) ? BigInt(text) : Number(text);
  }
  const isBytes = typeof value?.$bytes === 'string' && Object.keys(value).length === 1;
  return isBytes ? Buffer.from(value.$bytes, 'base64') : value;
}

// A Python tool may return NaN, an infinity, or an integer that only a BigInt holds exactly.
function parse(text) {
  let isInString = false;
  const markOddNumber = (token) => {
    if (token === '"') isInString = !isInString;
    const isOdd =
        /^-?\d+$/.test(token) ? !Number.isSafeInteger(Number(token)) : /^-?[NI]/.test(token);
    return isOdd && !isInString ? `"${NUMBER_MARK}${token}"` : token;
  };
  const tokens = /\\.|"|NaN|-?Infinity|-?\d[\d.eE+-]*/g;
  const mayHaveAny = /NaN|Infinity|\d{16}/.test(text);
  return JSON.parse(mayHaveAny ? text.replace(tokens, markOddNumber) : text, fromJsonValue);
}

// Returns a call's arguments by name. A last object holds named ones if every key could be one.
function nameArguments(tool, given) {
  const last = given.at(-1);
  const isObject = last && Object.getPrototypeOf(last) === Object.prototype;
  const taken = tool.positional.slice(0, given.length - 1);
  const keys = isObject ? Object.keys(last) : [];
  const isName = (key) => tool.parameters.includes(key) && !taken.includes(key);
  const hasNoPlace = given.length > tool.positional.length && !tool.rest;
  const named = isObject && (hasNoPlace || (keys.length && keys.every(isName))) ? given.pop() : {};
  const rest = given.splice(tool.positional.length);
  if (rest.length && !tool.rest) {
    const most = tool.positional.length;
    throw new ToolError(`${tool.name}() takes at most ${most} positional arguments`, 'TypeError');
  }
  const entries = given.map((value, index) => [tool.positional[index], value]);
  return {...Object.fromEntries(entries), ...(rest.length ? {[tool.rest]: rest} : {}), ...named};
}

async function call(tool, ...given) {
  const json = stringify(nameArguments(tool, given));
  const [status, body] = await exchange(`${tool.name}\0${json}\0\0`);
  if (status !== 'ok') throw new ToolError(body, status);
  return parse(body);
}

// Sets a global, and returns a function that puts back what it has hidden.
function setGlobal(name, value) {
  const before = Object.getOwnPropertyDescriptor(globalThis, name);
  const descriptor = {value, configurable: true, writable: true, enumerable: false};
  Reflect.defineProperty(globalThis, name, descriptor);
  return () => {
    if (globalThis[name] !== value) return;
    delete globalThis[name];
    if (before) Object.defineProperty(globalThis, name, before);
  };
}

const undo = [setGlobal('ToolError', ToolError)];
for (const tool of JSON.parse(fs.readFileSync(`${__dirname}/tools.json`, 'utf8'))) {
  const bound = Object.defineProperty(call.bind(null, tool), 'name', {value: tool.name});
  bound.help = `${tool.name}${tool.signature}\n${tool.description}`;
  undo.push(setGlobal(tool.name, bound));
}

// Ends a cell's use of its tools.
exports.remove = () => {
  for (const step of undo) step();
  delete require.cache[__filename];
};
