// Applies a cell's own environment variables as a new process would, and undoes that afterwards.
'use strict';

const Module = require('module');
const process = require('process');
const {send} = require('./channel');

const READ_AT_START = new RegExp(
    '^(NODE_(OPTIONS|DEBUG(_NATIVE)?|EXTRA_CA_CERTS|ICU_DATA|NO_WARNINGS|PENDING_DEPRECATION|' +
    'PRESERVE_SYMLINKS|REDIRECT_WARNINGS|V8_COVERAGE|COMPILE_CACHE|USE_ENV_PROXY|USE_SYSTEM_CA)|' +
    'UV_THREADPOOL_SIZE|OPENSSL_CONF|SSL_CERT_(FILE|DIR))$');

// Returns the language tag that ICU would take from the environment.
function environmentLocale() {
  const {LC_ALL, LC_MESSAGES, LANG} = process.env;
  const name = (LC_ALL ?? LC_MESSAGES ?? LANG ?? 'C').replace(/[.@].*/, '').replaceAll('_', '-');
  try {
    return Intl.getCanonicalLocales(name === 'POSIX' ? 'en-US' : name)[0];
  } catch {
    return 'en-US';
  }
}

// Makes `locale` the default, which V8 itself fixes as it starts. Returns what undoes that.
function useLocale(locale) {
  const undo = [];
  const wrap = (owner, key, position) => {
    const original = owner[key];
    const filled = (given) => Object.assign([...given], {[position]: given[position] ?? locale});
    owner[key] = new Proxy(original, {
      apply: (target, self, given) => Reflect.apply(target, self, filled(given)),
      construct: (target, given, made) => Reflect.construct(target, filled(given), made),
    });
    undo.push(() => (owner[key] = original));
  };
  for (const key of Object.getOwnPropertyNames(Intl))
    if (Intl[key].supportedLocalesOf) wrap(Intl, key, 0);
  for (const {prototype} of [Number, BigInt, Date, String]) {
    for (const key of Object.getOwnPropertyNames(prototype))
      if (/^toLocale/.test(key)) wrap(prototype, key, 0);
  }
  wrap(String.prototype, 'localeCompare', 1);
  return undo;
}

// Takes NAME=VALUE entries, and returns a function that ends their effect.
function applyEnvironment(entries) {
  if (entries.length === 0) return () => {};
  const variables = entries.map((entry) => entry.split(/=(.*)/s));
  const outer = variables.map(([name]) => [name, process.env[name]]);
  const outerLocale = globalThis.Intl && environmentLocale();
  const assign = (pairs) => {
    for (const [name, value] of pairs) {
      if (value === undefined)
        delete process.env[name];
      else
        process.env[name] = value;
    }
    if (pairs.some(([name]) => name === 'NODE_PATH' || name === 'HOME')) Module._initPaths();
  };
  for (const [name, value] of variables) {
    if (READ_AT_START.test(name) && value !== process.env[name])
      send(
          'warning',
          `${name} is read only as node starts, so it applies to the cell's children alone`);
  }
  assign(variables);
  const undo =
      outerLocale && environmentLocale() !== outerLocale ? useLocale(environmentLocale()) : [];
  return () => {
    for (const step of undo) step();
    assign(outer);
  };
}

module.exports = {applyEnvironment};
