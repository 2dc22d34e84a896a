// Runs a script as `node main.js` does in a version of node that tells an ES module by its syntax.
// Only TypeScript, and JavaScript that may be such a module, is started through this file.
'use strict';

const fs = require('fs');
const Module = require('module');
const {isHeld, isTypeScript} = require('./driver');
const hooks = require('./module_hooks');

// Removes what `node -e` has and `node main.js` lacks.
function removeTracesOfEval() {
  process.execArgv.length = 0;
  delete process._eval;
  for (const name of Module.builtinModules) {
    // `crypto` is also the name of a standard global, since node 19.
    const isStandard = name === 'crypto' && parseInt(process.versions.node) >= 19;
    if (!isStandard && name !== 'process' && name !== 'console') delete globalThis[name];
  }
  for (const name of ['module', 'exports', 'require', '__filename', '__dirname'])
    delete globalThis[name];
}

// Runs an ES module as the main one, whose status is 13 if its top-level `await` never ends.
function runModule(path) {
  const onExit = () => (process.exitCode ??= 13);
  process.once('beforeExit', () => process.once('exit', onExit));
  let isPending = true;
  process.on('beforeExit', () => isPending || process.off('exit', onExit));
  hooks.importFile(require('url').pathToFileURL(path).href).finally(() => (isPending = false));
}

function runJavaScript(path) {
  if (!isHeld) fs.closeSync(3);
  if (hooks.detectsModules || !hooks.isModule(fs.readFileSync(path, 'utf8')))
    return Module.runMain(path);
  hooks.install();
  runModule(path);
}

function runTypeScript(path) {
  const {report} = require('./channel');
  let code;
  try {
    code = require('./typescript').compileFile(path);
  } catch (error) {
    report(error);
    if (error.name === 'CompileError') console.error(error.message);
    process.exit(1);
  }
  process.on('uncaughtExceptionMonitor', (error) => {
    if (process.listenerCount('uncaughtException') === 0) report(error);
  });
  hooks.supportTypeScript({[path]: code});
  if (!hooks.isModule(code)) return Module._load(path, null, true);
  // Most tools compile TypeScript to CommonJS, so code uses these names beside `import`.
  const main = Object.assign(new Module(path), {id: '.', filename: path});
  const names = {module: main, require: Module.createRequire(path), __filename: path};
  names.require.main = main;
  Object.assign(globalThis, names, {__dirname: require('path').dirname(path)});
  hooks.install();
  runModule(path);
}

process.argv[1] = require('path').resolve(process.argv[1]);
if (!isHeld) fs.closeSync(4);
// `node -e` puts some of its globals back when this file returns.
process.nextTick(() => {
  removeTracesOfEval();
  (isTypeScript ? runTypeScript : runJavaScript)(process.argv[1]);
});
