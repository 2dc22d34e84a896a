// Loads the modules that cells import, and gives the session their names.
'use strict';

const fs = require('fs');
const Module = require('module');
const paths = require('path');
const process = require('process');
const {URL, pathToFileURL} = require('url');
const {isTypeScript, workspace, nodeRequire} = require('./driver');
const {declare, lexicalNames} = require('./inspector');

const PACKAGE = /^(@[^/]+\/)?[^./][^/]*/;
const filename = paths.join(workspace, isTypeScript ? 'main.ts' : 'main.js');
const isPath = (specifier) => /^(\.{0,2}\/|file:)/.test(specifier);
// The namespace of each module that a cell has imported, by its specifier.
const namespaces = new Map();
// For each imported name, {specifier, exported, get}. `get` reads the module's current value.
const bindings = new Map();
// How many times each file has failed to load.
const failures = new Map();

// Throws if a specifier names a package that is not installed. Node 18 would say the same, but
// would then go on saying it after the package had been installed.
function requirePackage(specifier) {
  const name = specifier.match(PACKAGE)?.[0];
  if (!name || /^#|:/.test(name) || Module.isBuiltin(specifier)) return;
  const folders = Module._nodeModulePaths(workspace);
  if (folders.some((folder) => fs.existsSync(paths.join(folder, name)))) return;
  // A package may import itself by its name.
  const own = paths.join(workspace, 'package.json');
  if (fs.existsSync(own) &&
      fs.readFileSync(own, 'utf8').match(/"name"\s*:\s*"(.*?)"/)?.[1] === name)
    return;
  const error = new Error(`Cannot find package '${name}' imported from ${filename}`);
  throw Object.assign(error, {code: 'ERR_MODULE_NOT_FOUND'});
}

// Stands in for `import()`, which code that the inspector evaluates cannot use.
async function importModule(specifier, options) {
  specifier = String(specifier);
  const hooks = require('./module_hooks');
  if ((isTypeScript || !hooks.detectsModules) && isPath(specifier)) hooks.install();
  if (!hooks.detectsModules) requirePackage(specifier);
  // Node remembers a failure, though the file may have been mended since.
  const count = failures.get(specifier);
  const url = count ? `${hooks.locate(specifier, meta.url)}?attempt=${count}` : specifier;
  try {
    const namespace = await hooks.importFile(url, options);
    if (!isData(specifier)) namespaces.set(specifier, namespace);
    return namespace;
  } catch (error) {
    if (isPath(specifier) && !/[?#]/.test(specifier)) failures.set(specifier, (count ?? 0) + 1);
    if (typeof error?.message === 'string') {
      for (const key of ['message', 'stack'])
        Reflect.set(error, key, String(error[key]).replace(`${workspace}/sandhost`, filename));
    }
    throw error;
  }
}

// What a JSON file holds is data, which the code may change, so a save keeps its value.
const isData = (specifier) => specifier.endsWith('.json');

const meta = {
  __proto__: null,
  dirname: workspace,
  filename,
  main: true,
  resolve(specifier) {
    if (isPath(specifier) || /^\w+:/.test(specifier)) return new URL(specifier, meta.url).href;
    const found = nodeRequire.resolve(specifier);
    return paths.isAbsolute(found) ? pathToFileURL(found).href : `node:${found}`;
  },
  url: pathToFileURL(filename).href,
};

// Makes `name` a global that follows the module's export. Assigning to it ends that, because a
// later cell's `var` would otherwise fail.
function bind(name, specifier, exported, namespace) {
  const get = () => (exported === null ? namespace : namespace[exported]);
  const set = (value) => Object.defineProperty(
      globalThis, name, {value, writable: true, enumerable: true, configurable: true});
  if (!Reflect.defineProperty(globalThis, name, {get, set, configurable: true}))
    globalThis[name] = get();
  else if (isData(specifier))
    set(get());
  bindings.set(name, {specifier, exported, get});
}

// Loads what cell_syntax.js found in the cell `code`, and binds the names.
async function link(imports, code) {
  for (const {specifier, attributes, bindings: wanted} of imports) {
    const namespace =
        await importModule(specifier, attributes && {with: attributes, assert: attributes});
    const declared = lexicalNames();
    for (const [name, exported] of wanted) {
      if (exported !== null && !(exported in namespace)) {
        // In TypeScript, a name that the compiled cell does not use may be a type's.
        if (isTypeScript && !code.match(/[\p{ID_Continue}$]+/gu)?.includes(name)) continue;
        throw new SyntaxError(
            `The requested module '${specifier}' does not provide an export named '${exported}'`);
      }
      if (declared.includes(name)) {
        // An earlier cell's declaration would hide a global, and can be replaced only by its like.
        const value = exported === null ? namespace : namespace[exported];
        await declare([[name, 'const', value]]).catch(() => declare([[name, 'let', value]]));
      } else {
        bind(name, specifier, exported, namespace);
      }
    }
  }
}

// Returns [name, binding] for each imported name that no later cell has replaced.
function liveBindings() {
  const declared = lexicalNames();
  return [...bindings].filter(
      ([name, {get}]) => !declared.includes(name) &&
          Object.getOwnPropertyDescriptor(globalThis, name)?.get === get);
}

// `require` remembers that a package has no package.json, and would then misread it once it is
// installed. It is therefore kept from looking where the package is not.
const findPath = Module._findPath;
Module._findPath = (request, folders, ...rest) => {
  const name = request.match(PACKAGE)?.[0];
  const endings = ['', ...Object.keys(Module._extensions)];
  const hasIt = (folder) =>
      endings.some((ending) => fs.existsSync(paths.join(folder, name + ending)));
  return findPath(request, name && folders ? folders.filter(hasIt) : folders, ...rest);
};

Object.defineProperty(globalThis, '__import', {value: Object.assign(importModule, {meta})});
process.argv[1] = filename;

module.exports = {
  filename,
  namespaces,
  importModule,
  bind,
  link,
  liveBindings
};
