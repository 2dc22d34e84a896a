// Starts the driver for JavaScript and TypeScript. embed_scripts.py defines DRIVER, which holds the
// sources of the other files and whether the language is TypeScript.
'use strict';

// Returns a `require` that finds the driver's files as "./NAME", and the driver itself as
// "./driver". module_hooks.js sends this function's text to another thread, so it uses nothing
// around it.
function makeRequire(driver, nodeRequire) {
  const loaded = {driver: {exports: {...driver, makeRequire, nodeRequire}}};
  return function require(name) {
    if (!name.startsWith('./')) return nodeRequire(name);
    const key = name.slice(2);
    if (!loaded[key]) {
      const options = {filename: 'sandhost'};
      const run =
          nodeRequire('vm').compileFunction(driver.sources[key], ['require', 'module'], options);
      run(require, loaded[key] = {exports: {}});
    }
    return loaded[key].exports;
  };
}

const isHeld = module.isPreloading;
const first = isHeld ? './hold' : process.argv[1] ? './script' : './session';
makeRequire({...DRIVER, isHeld, workspace: process.cwd()}, require)(first);
