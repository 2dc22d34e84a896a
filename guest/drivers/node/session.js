// Runs a session's JavaScript or TypeScript cells. src/processes/driver_connection.hpp describes
// the messages.
'use strict';

// A cell may declare a global of any name, so the driver's files take these two from their modules.
const {Buffer} = require('buffer');
const process = require('process');
const fs = require('fs');
const net = require('net');
const {setImmediate} = require('timers');
const util = require('util');
const vm = require('vm');
const {applyEnvironment} = require('./cell_environment');
const {filename, link} = require('./cell_imports');
const {report, send, writeAll} = require('./channel');
const {isTypeScript, nodeRequire, workspace} = require('./driver');
const {debug, unwrap} = require('./inspector');

const control = new net.Socket({fd: 3, readable: true, writable: true});
// SIGINT can break out of an endless loop only in code that runs under `vm`, so each cell is
// started from this script.
const caller = vm.createContext({});
const callPost = new vm.Script('post()', {filename: 'sandhost'});
// A save holds only what differs from `firstGlobals` and `firstEnvironment`, which are taken when
// the first message arrives. A function's text does not show that its cell was in strict mode.
const session = module.exports = {
  firstGlobals: undefined,
  firstEnvironment: undefined,
  strictCells: []
};
let restoring;
let cells = 0;
let input;
// What the running cell first gave to process.exit().
let exitStatus;
let interrupt = () => {};
// Ends the running cell with no value and no error.
let finish = () => {};
const exitForGood = process.exit;

// Unwinds the code that has called process.exit().
class Exit extends Error {}

// Output is written directly, because an interrupt in the middle of a write would jam a stream
// for good.
for (const stream of [process.stdout, process.stderr]) {
  stream.write = (chunk, ...rest) => {
    writeAll(stream.fd, Buffer.from(chunk, typeof rest[0] === 'string' ? rest[0] : undefined));
    if (typeof rest.at(-1) === 'function') process.nextTick(rest.at(-1));
    return true;
  };
}

// Returns a cell as a script, with what it imports. As in a file, a cell that is a module is
// strict.
function prepare(source, name) {
  const compiled = isTypeScript ? require('./typescript').compileCell(source, name) : source;
  const {code, imports, isModule} = require('./cell_syntax').rewrite(compiled.replace(/^#!/, '//'));
  const script = isModule || isTypeScript ? `'use strict';void 0;${code}` : code;
  if (/^(\s|\/\/.*\n|\/\*([^*]|\*(?!\/))*\*\/)*['"]use strict['"]/.test(script.slice(0, 1000)))
    session.strictCells.push(script);
  return {script, imports};
}

// Runs a cell, and returns a promise of its value. The inspector's REPL mode allows top-level
// await, and lets a later cell declare a name again.
function evaluate(source) {
  return new Promise((resolve, reject) => {
    let isInterrupted = false;
    interrupt = () => {
      isInterrupted = true;
      reject(new Error('the run was interrupted'));
    };
    finish = resolve;
    const name = `cell-${++cells}`;
    const begin = (script) => {
      const expression = `${script}\n//# sourceURL=${name}`;
      debug.post('Runtime.evaluate', {expression, replMode: true}, (failure, reply) => {
        if (failure)
          reject(new Error('the run was interrupted'));
        else if (reply.exceptionDetails)
          reject(unwrap(reply.result));
        else
          // A promise is awaited, so that a last line of `main()` runs to its end.
          Promise.resolve(unwrap(reply.result)).then(resolve, reject);
      });
    };
    send('started');
    const {script, imports} = prepare(source, name);
    const start = () => {
      caller.post = () => begin(script);
      if (!isInterrupted) callPost.runInContext(caller, {breakOnSigint: true});
    };
    if (imports.length === 0) return start();
    // The cell starts from the event loop, because breaking out of a microtask would jam the rest.
    link(imports, script)
        .then(
            () => setImmediate(() => {
              try {
                start();
              } catch (error) {
                reject(error);
              }
            }),
            reject);
  });
}

// Makes the file at `path` the standard input.
function readInputFrom(path) {
  fs.closeSync(0);
  fs.openSync(path, 'r');
  input = undefined;
}

// Handles a `cell` message. The environment and standard input apply to this cell only.
async function runCell([inputPath, count, ...rest]) {
  const endEnvironment = applyEnvironment(rest.slice(0, Number(count)));
  const {SANDHOST_TOOLS: toolFolder} = process.env;
  readInputFrom(inputPath || '/dev/null');
  process.exitCode = exitStatus = undefined;
  let status, tools;
  try {
    if (toolFolder) tools = nodeRequire(`${toolFolder}/client.cjs`);
    const value = await evaluate(rest.at(-1));
    if (value !== undefined) send('display', 'text/plain', util.inspect(value).slice(0, 1 << 22));
    status = exitStatus ?? process.exitCode ?? 0;
  } catch (thrown) {
    report(thrown, isTypeScript ? require('./typescript').relocate : undefined);
    status = 1;
  }
  interrupt = finish = () => {};
  tools?.remove();
  endEnvironment();
  send('done', String(status));
}

function handle(kind, body) {
  if (!session.firstGlobals) {
    Object.assign(globalThis, {__filename: filename, __dirname: workspace});
    session.firstGlobals = Object.getOwnPropertyNames(globalThis);
    session.firstEnvironment = {...process.env};
  }
  if (kind === 'state') {
    if (body.length > 0) return restoring.chunks.push(body);
    const {chunks, workspace} = restoring;
    restoring = undefined;
    return require('./state').restore(Buffer.concat(chunks.splice(0)), workspace);
  }
  const fields = body.toString().split('\0');
  if (kind === 'save') return require('./state').save(fields[0]);
  if (kind !== 'restore') return runCell(fields);
  restoring = {workspace: fields[0], chunks: []};
  send('started');
}

let unread = Buffer.alloc(0);
control.on('data', (bytes) => {
  unread = Buffer.concat([unread, bytes]);
  for (let start; (start = unread.indexOf('\n') + 1);) {
    const [kind, length] = unread.toString('latin1', 0, start).split(' ');
    const end = start + Number(length);
    if (unread.length < end) return;
    const body = unread.subarray(start, end);
    unread = unread.subarray(end);
    handle(kind, body);
  }
});
control.on('end', () => exitForGood(0));
process.exit = (status) => {
  exitStatus ??= status ?? process.exitCode ?? 0;
  finish();
  throw new Exit('process.exit() has ended the cell');
};
process.on('SIGINT', () => interrupt());
// A failure in background work must not take the session's state with it.
process.on(
    'uncaughtException', (error) => error instanceof Exit || console.error('Uncaught', error));
Object.defineProperty(process, 'stdin', {
  get: () => (input ??= fs.createReadStream('', {fd: 0, autoClose: false})),
});
nodeRequire.main = globalThis.module;
if (isTypeScript) {
  require('./module_hooks').supportTypeScript();
  require('./typescript');
}
