// Teaches node's loaders what they lack: TypeScript, and in node 18 an ES module in a .js file.
'use strict';

const fs = require('fs');
const Module = require('module');
const paths = require('path');
const {URL, fileURLToPath, pathToFileURL} = require('url');
const vm = require('vm');
const driver = require('./driver');

const MODULE_SYNTAX =
    /^(Cannot use import statement|Unexpected token 'export'|Cannot use 'import.meta')/;
const AsyncFunction = (async () => {}).constructor;
// Node gained this feature in the same releases as it began to tell a module by its syntax.
const detectsModules = process.features.require_module === true;
// The JavaScript for TypeScript files that have been compiled already, by path.
let compiled = driver.compiled ?? {};
let isInstalled = false;
let importer;

// Returns whether the source is valid only as an ES module.
function isModule(source) {
  const body = source.replace(/^#!/, '//');
  try {
    vm.compileFunction(body, ['exports', 'require', 'module', '__filename', '__dirname']);
    return false;
  } catch {
    // It may still be wrong as a module too.
  }
  try {
    return Boolean(new AsyncFunction(body));
  } catch (error) {
    return MODULE_SYNTAX.test(error.message);
  }
}

// Does what `import()` does in the workspace's main.js.
function importFile(specifier, options) {
  if (!importer) {
    importer = new Module('sandhost');
    importer._compile(
        'module.exports = (specifier, options) => import(specifier, options)',
        paths.join(driver.workspace, 'sandhost'));
  }
  return importer.exports(specifier, options);
}

const compileFile = (path) => compiled[path] ?? require('./typescript').compileFile(path);

// Returns the file that TypeScript means by a relative import, which may have no extension, or
// that of the compiled file.
function findSource(specifier, parent) {
  if (!/^\.\.?(\/|$)/.test(specifier) || !parent?.startsWith('file:')) return undefined;
  const path = fileURLToPath(new URL(specifier, parent));
  const endings = ['.ts', '.js', '/index.ts', '/index.js'];
  const candidates = [path, path.replace(/js$/, 'ts'), ...endings.map((ending) => path + ending)];
  const found = candidates.find((each) => fs.existsSync(each) && fs.statSync(each).isFile());
  return found === path ? undefined : found;
}

// Returns the URL of the file that a specifier names, if that is a path or a URL.
function locate(specifier, parent) {
  const found = driver.isTypeScript && findSource(specifier, parent);
  return found ? pathToFileURL(found).href : new URL(specifier, parent).href;
}

// These two hooks only pass on what `next` returns, so they serve with or without promises.
function resolve(specifier, context, next) {
  const found =
      driver.isTypeScript && isForImport(context) && findSource(specifier, context.parentURL);
  return next(found ? pathToFileURL(found).href : specifier, context);
}

function load(url, context, next) {
  if (!url.startsWith('file:') || !isForImport(context)) return next(url, context);
  const path = fileURLToPath(url);
  const asModule = (source) => ({format: 'module', source, shortCircuit: true});
  if (driver.isTypeScript && /\.m?ts$/.test(path)) return asModule(compileFile(path));
  const {type} = context.importAttributes ?? context.importAssertions ?? {};
  if (driver.isTypeScript && path.endsWith('.json') && !type)
    return asModule(`export default JSON.parse(${JSON.stringify(fs.readFileSync(path, 'utf8'))})`);
  if (!detectsModules && path.endsWith('.js') && context.format !== 'module') {
    const source = fs.readFileSync(path, 'utf8');
    if (isModule(source)) return asModule(source);
  }
  return next(url, context);
}

const isForImport = ({conditions = []}) => ![...conditions].includes('require');

// Adds the hooks to `import`. Before node 22.15 they run on a thread, which loads this file again.
function install() {
  if (isInstalled) return;
  isInstalled = true;
  if (Module.registerHooks) return Module.registerHooks({resolve, load});
  const source = `import {createRequire} from 'module'; let hooks; ` +
      `export function initialize(driver) { hooks = (${driver.makeRequire})(driver, ` +
      `createRequire(driver.workspace + '/'))('./module_hooks'); } ` +
      `export const resolve = (...all) => hooks.resolve(...all);` +
      `export const load = (...all) => hooks.load(...all);\n//# sourceURL=sandhost`;
  const {sources, isTypeScript, workspace} = driver;
  Module.register?.(
      `data:text/javascript,${encodeURIComponent(source)}`,
      {data: {sources, isTypeScript, workspace, compiled}});
}

// Lets `require` load TypeScript, and gives stacks its line numbers. `ready` is as for `compiled`.
function supportTypeScript(ready = {}) {
  compiled = ready;
  process.setSourceMapsEnabled(true);
  Module._extensions['.ts'] = Module._extensions['.cts'] = (module, path) =>
      module._compile(compileFile(path), path);
}

module.exports = {
  detectsModules,
  isModule,
  importFile,
  locate,
  install,
  supportTypeScript,
  resolve,
  load
};
