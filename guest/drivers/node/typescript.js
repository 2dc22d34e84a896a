// Turns TypeScript into JavaScript, with whichever tool is installed. No type is checked.
//
// Each compiler takes the source, its file's name and `keepsImports`, and returns JavaScript with
// an inline source map, or with every position unchanged. A file drops the imports that it does not
// use as values, but a cell keeps them for later cells.
'use strict';

const {spawnSync} = require('child_process');
const fs = require('fs');
const Module = require('module');
const paths = require('path');
const {MISSING} = require('./channel');
const {workspace, nodeRequire} = require('./driver');

const NO_COMPILER =
    'no compiler for TypeScript was found, such as typescript, tsx or esbuild from npm';
// These options of the workspace's tsconfig.json change what the code does.
const OPTIONS = ['experimentalDecorators', 'emitDecoratorMetadata', 'useDefineForClassFields'];
// A cell's `env` does not choose the compiler.
const firstEnvironment = {...process.env};
let compiler;

function makeError(name, message) {
  const error = new Error(message.trim());
  return Object.assign(error, {name, stack: `${name}: ${error.message}`});
}

const missingCompiler = () => Object.assign(makeError('NotFound', NO_COMPILER), {[MISSING]: true});

function projectOptions() {
  const path = paths.join(workspace, 'tsconfig.json');
  // The file may have comments, so it is not always JSON.
  const text =
      fs.existsSync(path) ? fs.readFileSync(path, 'utf8').replace(/^\s*\/[/*].*/gm, '') : '';
  const settings = OPTIONS.map((name) => text.match(`"(${name})"\\s*:\\s*(true|false)`));
  return Object.fromEntries(settings.filter(Boolean).map(([, name, on]) => [name, on === 'true']));
}

// Runs a compiler, and returns its output.
function run(program, options, {input, cwd}) {
  const env = {...firstEnvironment, NODE_OPTIONS: ''};
  const done = spawnSync(program, options, {input, cwd, env, encoding: 'utf8', maxBuffer: 1 << 30});
  if (done.error) throw done.error;
  if (done.signal) throw new Error(`${program} was killed by ${done.signal}`);
  if (done.status !== 0) throw makeError('CompileError', done.stderr + done.stdout);
  return done.stdout;
}

const withEsbuild = (program) => (input, name, keepsImports) => {
  const compilerOptions = {...projectOptions(), preserveValueImports: keepsImports};
  const options = [
    '--loader=ts', `--sourcefile=${name}`, '--sourcemap=inline', '--log-level=error',
    '--color=false', '--charset=utf8', `--target=node${process.versions.node}`,
    `--tsconfig-raw=${JSON.stringify({compilerOptions})}`
  ];
  return run(program, options, {input});
};

// The `typescript` package is a library up to version 6.
const withLibrary = (ts) => (source, fileName, keepsImports) => {
  const isOld = parseInt(ts.version) < 5;
  const compilerOptions = {
    target: 'es2022',
    module: ts.ModuleKind.Preserve ? 'preserve' : 'esnext',
    inlineSourceMap: true,
    inlineSources: true,
    alwaysStrict: true,
    experimentalDecorators: isOld,
    [isOld ? 'preserveValueImports' : 'verbatimModuleSyntax']: keepsImports,
    ...projectOptions(),
  };
  const {outputText, diagnostics} =
      ts.transpileModule(source, {fileName, compilerOptions, reportDiagnostics: true});
  const errors = diagnostics.filter(({file}) => file);
  if (errors.length === 0) return outputText;
  const host = {
    getCanonicalFileName: String,
    getCurrentDirectory: () => workspace,
    getNewLine: () => '\n'
  };
  throw makeError('CompileError', ts.formatDiagnostics(errors, host));
};

// From version 7 it is a program, which reads and writes only files.
const withProgram = (program) => (source, path, keepsImports) => {
  const cwd = fs.mkdtempSync(paths.join(firstEnvironment.TMPDIR ?? '/tmp', 'sandhost-'));
  const name = paths.basename(path).replace(/\.[cm]ts$/, '.ts');
  const compilerOptions = {
    target: 'es2022',
    module: 'preserve',
    inlineSourceMap: true,
    inlineSources: true,
    noCheck: true,
    noResolve: true,
    isolatedModules: true,
    verbatimModuleSyntax: keepsImports,
    ...projectOptions(),
  };
  try {
    fs.writeFileSync(paths.join(cwd, name), source);
    fs.writeFileSync(`${cwd}/tsconfig.json`, JSON.stringify({compilerOptions, files: [name]}));
    run(program, ['--pretty', 'false'], {cwd});
    return fs.readFileSync(paths.join(cwd, name.replace(/ts$/, 'js')), 'utf8');
  } finally {
    fs.rmSync(cwd, {recursive: true});
  }
};

function withNode(source, sourceUrl) {
  const {emitWarning} = process;
  // Node would say that the function is experimental.
  process.emitWarning = () => {};
  try {
    try {
      return Module.stripTypeScriptTypes(source);
    } catch (error) {
      // Only some versions can also translate enums and the like.
      if (parseInt(process.versions.node) >= 26) throw error;
      return Module.stripTypeScriptTypes(source, {mode: 'transform', sourceMap: true, sourceUrl});
    }
  } catch (error) {
    if (error.code === 'ERR_NO_TYPESCRIPT') throw missingCompiler();
    const place = error.stack.split(/\n+SyntaxError/)[0].replace(/^[^\n]*(?=:\d+\n)/, sourceUrl);
    const cure =
        /UNSUPPORTED/.test(error.code) ? '\nThe packages esbuild and typescript support it.' : '';
    throw makeError(
        'CompileError',
        `${/ ^\S +:\d +\n /.test(place) ? place : sourceUrl}\n${error.message}${cure}`);
  } finally {
    process.emitWarning = emitWarning;
  }
}

// Returns the program in the package that `owner` has for this platform, if that is installed.
function nativeProgram(owner, prefix, program) {
  const name = `${prefix}${process.platform}-${process.arch}`;
  const folders = Module._nodeModulePaths(fs.realpathSync(owner));
  return folders.map((folder) => paths.join(folder, name, program)).find(fs.existsSync);
}

function compilerIn(folder) {
  for (const name of ['esbuild', 'tsx']) {
    const owner = paths.join(folder, name);
    const program = fs.existsSync(owner) && nativeProgram(owner, '@esbuild/', 'bin/esbuild');
    if (program) return withEsbuild(program);
  }
  const owner = paths.join(folder, 'typescript');
  if (!fs.existsSync(owner)) return undefined;
  if (fs.existsSync(`${owner}/lib/typescript.js`))
    return withLibrary(nodeRequire(`${owner}/lib/typescript.js`));
  const program = nativeProgram(owner, '@typescript/typescript-', 'lib/tsc');
  return program && withProgram(program);
}

// Looks in the workspace's packages, then among programs and global packages, and last in node.
function findCompiler() {
  const programs = (firstEnvironment.PATH ?? '').split(':').filter(Boolean);
  const prefixes = [...programs, paths.dirname(process.execPath)].map(paths.dirname);
  const inFolder = (folder) => () => compilerIn(folder);
  const onPath = (folder) => () =>
      fs.existsSync(`${folder}/esbuild`) && withEsbuild(`${folder}/esbuild`);
  const searches = [
    ...Module._nodeModulePaths(workspace).map(inFolder),
    ...programs.map(onPath),
    ...Module.globalPaths.map(inFolder),
    ...programs.filter((folder) => folder.endsWith('/.bin')).map(paths.dirname).map(inFolder),
    ...prefixes.flatMap((prefix) => [`${prefix}/lib/node_modules`, `${prefix}/share/nodejs`])
        .map(inFolder),
  ];
  for (const search of searches) {
    const found = search();
    if (found) return found;
  }
  return undefined;
}

function compile(source, name, keepsImports = false) {
  // A session may install a compiler later, so only a success is remembered.
  compiler ??= findCompiler();
  if (compiler) return compiler(source, name, keepsImports);
  if (Module.stripTypeScriptTypes) return withNode(source, name);
  throw missingCompiler();
}

const compileFile = (path) => compile(fs.readFileSync(path, 'utf8'), paths.basename(path));

// The source map of each cell, by the cell's name.
const maps = new Map();

function compileCell(source, name) {
  const code = compile(source, `${name}.ts`, true);
  const map = code.match(/\n\/\/# sourceMappingURL=data:[^,]*,(\S*)\s*(\/\/# sourceURL=.*\s*)?$/);
  if (map) maps.set(name, new Module.SourceMap(JSON.parse(Buffer.from(map[1], 'base64'))));
  // A directive at the start would be the value of a cell that has no other.
  return code.slice(0, map?.index).replace(/^"use strict";/, '');
}

// Replaces the positions in compiled cells with those in their sources.
function relocate(stack) {
  return stack.replace(/\b(cell-\d+):(\d+):(\d+)/g, (whole, name, line, column) => {
    const entry = maps.get(name)?.findEntry(line - 1, column - 1);
    if (entry?.originalLine === undefined) return whole;
    return `${name}:${entry.originalLine + 1}:${entry.originalColumn + 1}`;
  });
}

module.exports = {
  compileFile,
  compileCell,
  relocate
};
