// Answers the `save` and `restore` messages, for the session's variables, folder and environment.
'use strict';

const {Buffer} = require('buffer');
const process = require('process');
const {bind, importModule, liveBindings} = require('./cell_imports');
const {send, writeAll} = require('./channel');
const {declare, lexicalNames} = require('./inspector');
const {firstEnvironment, firstGlobals} = require('./session');
const {Decoder} = require('./state_decode');
const {Encoder, isReplacedGlobal} = require('./state_encode');

const SIGNATURE = 'sandhost-node 1\n';
const MAX_MESSAGE = 1 << 18;
const BACKGROUND_WORK = {
  Timeout: 'a timer',
  Immediate: 'a timer',
  TCPServerWrap: 'a listening socket',
  TCPSocketWrap: 'a socket',
  UDPWrap: 'a socket',
  FSEventWrap: 'a file watcher',
  MessagePort: 'a worker',
};
const evaluateGlobally = (code) => require('vm').runInThisContext(code);

// Sends warnings that name the variables which were not `verb`, grouped by their reason.
function warnOfLeftOut(leftOut, verb) {
  const groups = new Map();
  for (let [name, reason] of leftOut) {
    if (!groups.has(reason) && groups.size >= 15) reason = 'there were other errors';
    groups.set(reason, [...groups.get(reason) ?? [], `'${name}'`]);
  }
  for (const [reason, names] of groups) {
    const list = names.join(', ').slice(0, 3500);
    if (names.length === 1)
      send('warning', `the variable ${list} was not ${verb}: ${reason}`);
    else
      send('warning', `the variables ${list} were not ${verb}: ${reason.replace(/^it /, 'each ')}`);
  }
}

// Returns [name, how it was declared, value] for each of the session's variables.
function listVariables(leftOut) {
  const variables = [];
  const first = new Set(firstGlobals);
  const hidden = new Set([...liveBindings().map(([name]) => name), ...lexicalNames()]);
  for (const name of Object.getOwnPropertyNames(globalThis)) {
    if (hidden.has(name) || (first.has(name) && !isReplacedGlobal(name))) continue;
    const {value, get, set, configurable} = Object.getOwnPropertyDescriptor(globalThis, name);
    if (get || set)
      leftOut.push([name, 'it has a getter or a setter']);
    else
      variables.push([name, configurable ? 'global' : 'var', value]);
  }
  for (const name of lexicalNames()) {
    let variable;
    try {
      variable = [name, 'const', evaluateGlobally(name)];
      evaluateGlobally(`${name} = ${name}`);
      variable[1] = 'let';
    } catch {
      // It is a constant, or else its declaration threw and it has no value.
    }
    if (variable) variables.push(variable);
  }
  return variables;
}

// Returns a digest of an imported value that is plain data, or else null. It shows whether loading
// the module again has lost a change.
function fingerprint(value) {
  const isPlain = Object(value) !== value || [Object, Array, Map, Set].includes(value.constructor);
  if (!isPlain || require('util').types.isProxy(value)) return null;
  const isData = (each) => typeof each !== 'function';
  if (!Object.values(Object.getOwnPropertyDescriptors(value ?? {}))
           .every((each) => !each.get && isData(each.value)))
    return null;
  const text =
      require('util').inspect(value, {depth: 4, maxArrayLength: 1000, customInspect: false});
  return require('crypto').createHash('sha256').update(text).digest('base64');
}

// Returns [name, specifier, export, fingerprint] for each imported name.
function listImports() {
  return liveBindings().map(
      ([name, {specifier, exported, get}]) =>
          [name, specifier, exported,
           /^(\.{0,2}\/|file:)/.test(specifier) ? fingerprint(get()) : null]);
}

// Maps each changed variable to null, or to the parts of its value around its first value. That
// comes from the config, and is not saved.
function environmentChanges() {
  const changes = [];
  for (const name of Object.keys({...firstEnvironment, ...process.env})) {
    const [old, now] = [firstEnvironment[name], process.env[name]];
    if (old !== now)
      changes.push([name, now === undefined ? null : old?.length >= 8 ? now.split(old) : [now]]);
  }
  return Object.fromEntries(changes);
}

function sendState(bytes) {
  for (let at = 0; at < bytes.length; at += MAX_MESSAGE) {
    const part = bytes.subarray(at, at + MAX_MESSAGE);
    writeAll(3, Buffer.from(`state ${part.length}\n`));
    writeAll(3, part);
  }
}

function save(workspace) {
  try {
    const leftOut = [];
    const found = listVariables(leftOut);
    const encoder = new Encoder();
    const encoded = found.map(([name, how, value]) => [name, how, encoder.encode(value)]);
    encoder.finish();
    const variables = encoded.filter(([name, , form]) => {
      const flaw = Array.isArray(form) && encoder.flaws.get(form[0]);
      return !(flaw && leftOut.push([name, flaw]));
    });
    let folder = workspace;
    try {
      folder = process.cwd();
    } catch {
      // The folder has been removed.
    }
    const {nodes, buffers} = encoder;
    const folders = [workspace, firstEnvironment.HOME ?? ''];
    const sizes = buffers.map((each) => each.length);
    const header = {
      folders,
      folder,
      environment: environmentChanges(),
      imports: listImports(),
      variables,
      nodes,
      sizes
    };
    for (const part of [Buffer.from(`${SIGNATURE}${JSON.stringify(header)}\n`), ...buffers])
      sendState(part);
    warnOfLeftOut(leftOut, 'saved');
    const work = new Set(process.getActiveResourcesInfo?.().map((name) => BACKGROUND_WORK[name]));
    work.delete(undefined);
    if (work.size > 0)
      send('warning', `JavaScript's background work was not saved: ${[...work].join(', ')}`);
    send('saved', work.size > 0 ? '1' : '0');
  } catch (error) {
    send('failed', String(error));
  }
}

// Applies the saved folder and environment, and returns a function that moves a saved path.
function restoreProcess({folders, folder, environment}, workspace) {
  const now = [workspace, firstEnvironment.HOME];
  const rebase = (path) => {
    const at = folders.findIndex((old) => old.length > 1 && `${path}/`.startsWith(`${old}/`));
    return at < 0 ? path : now[at] + path.slice(folders[at].length);
  };
  for (const [name, parts] of Object.entries(environment)) {
    const moved = parts?.map((part) => part.split(':').map(rebase).join(':'));
    if (moved)
      process.env[name] = moved.join(process.env[name] ?? '');
    else
      delete process.env[name];
  }
  try {
    process.chdir(rebase(folder));
  } catch (error) {
    send(
        'warning',
        `JavaScript's current folder, ${rebase(folder)}, was not restored: ${error.code}`);
  }
  return rebase;
}

// Decodes the variables, and returns those that are whole.
function decodeVariables(decoder, variables) {
  // A class's static fields may read any global, so each variable is one for now.
  const hidden =
      new Map(variables.map(([name]) => [name, Object.getOwnPropertyDescriptor(globalThis, name)]));
  const rank = ([, , form]) => {
    const kind = Array.isArray(form) && decoder.nodes[form[0]]?.kind;
    return !kind || kind === 'symbol' || kind === 'provided' ? 0 : kind === 'function' ? 2 : 1;
  };
  for (const [name, , form] of variables.slice().sort((a, b) => rank(a) - rank(b))) {
    const value = decoder.decode(form);
    decoder.fill();
    if (!hidden.get(name)) Reflect.defineProperty(globalThis, name, {value, configurable: true});
  }
  for (const [name, before] of hidden)
    if (!before) delete globalThis[name];
  const leftOut = [];
  const whole = variables.filter(([name, , form]) => {
    const flaw = Array.isArray(form) && decoder.flaws.get(form[0]);
    return !(flaw && leftOut.push([name, flaw]));
  });
  warnOfLeftOut(leftOut, 'restored');
  return whole.map(([name, how, form]) => [name, how, decoder.decode(form)]);
}

// Imports again the modules that the state needs. Returns a function that gives the namespace of
// one, or throws what its import threw.
async function importAgain({nodes, imports = []}, rebase) {
  const held = nodes.filter((node) => node?.kind === 'provided' && node.data[0] === 'import');
  const outcomes = new Map();
  for (const specifier of new Set(
           [...imports.map((each) => each[1]), ...held.map(({data}) => data[1])])) {
    const moved = moveSpecifier(specifier, rebase);
    outcomes.set(specifier, (await Promise.allSettled([importModule(moved)]))[0]);
    send('busy');
  }
  return (specifier) => {
    const {value, reason} = outcomes.get(specifier);
    if (!value) throw reason;
    return value;
  };
}

const moveSpecifier = (specifier, rebase) =>
    specifier.replace(/^(file:\/\/)?(\/.*)/, (whole, scheme = '', path) => scheme + rebase(path));

function restoreImports({imports = []}, imported, rebase) {
  const leftOut = [];
  for (const [name, specifier, exported, before] of imports) {
    try {
      const namespace = imported(specifier);
      if (exported !== null && !(exported in namespace)) throw `${specifier} no longer exports it`;
      bind(name, moveSpecifier(specifier, rebase), exported, namespace);
      if (before !== null && before !== fingerprint(globalThis[name]))
        send(
            'warning',
            `the import '${name}' has another value now, because ${specifier} was loaded again`);
    } catch (error) {
      leftOut.push([name, String(error).split('\n')[0].slice(0, 200)]);
    }
  }
  warnOfLeftOut(leftOut, 'restored');
}

function restoreVariables(variables) {
  for (const [name, how, value] of variables) {
    if (how === 'global')
      Object.defineProperty(
          globalThis, name, {value, writable: true, enumerable: true, configurable: true});
  }
  return declare(variables.filter(([, how]) => how !== 'global'));
}

async function restore(bytes, workspace) {
  // What a module prints as it is loaded again is not the output of the next cell.
  const streams = [process.stdout, process.stderr].map((stream) => [stream, stream.write]);
  for (const [stream] of streams) stream.write = () => true;
  try {
    if (bytes.toString('latin1', 0, SIGNATURE.length) !== SIGNATURE)
      throw 'the saved state has an unknown format; upgrade sandhost';
    let end = bytes.indexOf('\n', SIGNATURE.length) + 1;
    const header = JSON.parse(bytes.toString('utf8', SIGNATURE.length, end));
    const buffers = header.sizes.map((size) => bytes.subarray(end, (end += size)));
    if (end !== bytes.length) throw 'the saved state is cut short';
    const rebase = restoreProcess(header, workspace);
    const imported = await importAgain(header, rebase);
    restoreImports(header, imported, rebase);
    const decoder = new Decoder(header.nodes, buffers, rebase, imported);
    await restoreVariables(decodeVariables(decoder, header.variables));
    send('restored');
  } catch (error) {
    send('failed', String(error));
  } finally {
    for (const [stream, write] of streams) stream.write = write;
  }
}

module.exports = {
  save,
  restore
};
