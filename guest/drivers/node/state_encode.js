// Turns JavaScript values into a list of nodes, one for each object. docs/saved-state.md describes
// the nodes. An object that would not come back as it is gets a flaw, which spoils all that hold
// it.
'use strict';

const {types} = require('util');
const {builtinModules} = require('module');
const {namespaces} = require('./cell_imports');
const {send} = require('./channel');
const {nodeRequire} = require('./driver');
const {ask, unwrap} = require('./inspector');
const {firstGlobals, strictCells} = require('./session');

const TypedArray = Object.getPrototypeOf(Uint8Array);
const sourceOf = (fn) => Function.prototype.toString.call(fn);
const isObject = (value) => Object(value) === value;
const isClass = (source) => /^class\b/.test(source);
const ownValue = (object, key) => Object.getOwnPropertyDescriptor(object, key)?.value;
const HERITAGE = /^class\s*[\w$]*\s+extends\s+([\w$.]+)\s*\{/;
// A class is restored by evaluating its text, which must repeat no effect and hide no state.
const STATIC_EFFECT =
    /\bstatic\s*(\{|#|[\w$]+\s*=(?!\s*(new (Map|Set)\(\)|(async\s*)?(\(|function\b|[\w$]+\s*=>)))[^;\n]*\()/;
// An instance may have these built-in prototypes, besides those of errors and typed arrays.
const DATA_CLASSES = [
  Object, Array, Map, Set, Date, RegExp, ArrayBuffer, DataView, Buffer, URL, Number, String,
  Boolean, BigInt, TypedArray, Uint8Array
];

class Flaw extends Error {}

// Returns the variables, other than globals, that a function can reach.
function closureOf(fn) {
  const objectGroup = 'sandhost';
  const inside = ({objectId}) => ask('Runtime.getProperties', {objectId, ownProperties: true});
  globalThis.__sandhost = fn;
  try {
    const {result} = ask('Runtime.evaluate', {expression: '__sandhost', objectGroup});
    const scopes = inside(result).internalProperties.find(({name}) => name === '[[Scopes]]');
    return inside(scopes.value)
        .result.filter(({value}) => value?.objectId && !/^(Global|Script)$/.test(value.description))
        .flatMap(({value}) => inside(value).result)
        .map(({name, value}) => [name, value?.type === 'function' && unwrap(value)]);
  } finally {
    delete globalThis.__sandhost;
    ask('Runtime.releaseObjectGroup', {objectGroup});
  }
}

// Maps each object that the runtime or a module provides to the way to get it again.
function providedObjects() {
  const provided = new Map([[globalThis, ['global']]]);
  const add = (value, path, depth) => {
    if (!isObject(value) || types.isProxy(value)) return;
    if (!provided.has(value) || provided.get(value).length > path.length) provided.set(value, path);
    if (depth === 0 || Array.isArray(value) || ArrayBuffer.isView(value) || value === globalThis)
      return;
    for (const key of Object.getOwnPropertyNames(value))
      add(ownValue(value, key), [...path, key], depth - 1);
  };
  const isModule = (name) => builtinModules.includes(name);
  for (const name of firstGlobals) {
    if (!isModule(name) && !isReplacedGlobal(name))
      add(ownValue(globalThis, name), ['global', name], /^(module|exports)$/.test(name) ? 0 : 2);
  }
  for (const each of [Buffer, URL]) add(each, ['global', each.name], 1);
  for (const entry of process.moduleLoadList) {
    const name = entry.replace(/^NativeModule (internal\/(?=\w+\/promises))?/, '');
    if (isModule(name) && !/^_|^sys$|^punycode$/.test(name))
      add(require(name), ['module', name], 2);
  }
  add(process, ['module', 'process'], 1);
  for (const [path, {exports}] of Object.entries(nodeRequire.cache)) {
    // What a JSON file holds is data, which the code may have changed.
    if (!path.endsWith('.json')) add(exports, ['module', path], 1);
  }
  for (const [specifier, namespace] of namespaces) add(namespace, ['import', specifier], 1);
  return provided;
}

// Returns whether the code has put a value of its own in one of the globals that node starts with.
function isReplacedGlobal(name) {
  const {value, enumerable, configurable} = Object.getOwnPropertyDescriptor(globalThis, name) ?? {};
  if (value === undefined ||
      /^(NaN|Infinity|__filename|__dirname|module|exports|require|__import)$/.test(name))
    return false;
  if (builtinModules.includes(name)) return value !== require(name);
  if (typeof value !== 'function') return !isObject(value) || Array.isArray(value);
  return (enumerable || !configurable) && !sourceOf(value).endsWith('[native code] }') &&
      closureOf(value).length === 0;
}

class Encoder {
  nodes = [];
  buffers = [];
  objects = [];
  indexes = new Map();
  holders = [];
  flaws = new Map();
  provided = providedObjects();
  goodPrototypes = new Set();

  // Returns the JSON form of a value. An object is queued, and gets its node in `finish`.
  encode(value) {
    if (typeof value === 'bigint') return ['bigint', String(value)];
    if (typeof value === 'number' && (!Number.isFinite(value) || Object.is(value, -0)))
      return ['number', Object.is(value, -0) ? '-0' : String(value)];
    if (value === undefined) return [];
    if (!isObject(value) && typeof value !== 'symbol') return value;
    if (!this.indexes.has(value)) {
      this.indexes.set(value, this.objects.push(value) - 1);
      this.holders.push([]);
    }
    const index = this.indexes.get(value);
    if (this.current !== undefined) this.holders[index].push(this.current);
    return [index];
  }

  // Makes the node of every queued object, and spreads each flaw to the objects that hold it.
  finish() {
    for (this.current = 0; this.current < this.objects.length; this.current++) {
      if (this.current % 100000 === 99999) send('busy');
      try {
        this.nodes.push(this.describe(this.objects[this.current]));
      } catch (error) {
        this.nodes.push(null);
        this.flaws.set(
            this.current, error instanceof Flaw ? `it holds ${error.message}` : String(error));
      }
    }
    for (const [index, reason] of this.flaws) {
      this.nodes[index] = null;
      for (const holder of this.holders[index])
        if (!this.flaws.has(holder)) this.flaws.set(holder, reason);
    }
  }

  describe(value) {
    if (typeof value === 'symbol') {
      const known = Object.getOwnPropertyNames(Symbol).find((name) => Symbol[name] === value);
      if (known) return {kind: 'provided', data: ['global', 'Symbol', known]};
      return {
        kind: Symbol.keyFor(value) === undefined ? 'symbol' : 'registered',
        data: value.description
      };
    }
    if (this.provided.has(value) && !this.isPatch(value))
      return {kind: 'provided', data: this.provided.get(value)};
    if (types.isProxy(value)) throw new Flaw('a Proxy');
    const owner = ownValue(value, 'constructor');
    const isPrototype = typeof owner === 'function' && ownValue(owner, 'prototype') === value;
    if (isPrototype && this.provided.has(owner) && !this.isPatch(owner))
      return {kind: 'provided', data: [...this.provided.get(owner), 'prototype']};
    const node = typeof value === 'function' ? this.describeFunction(value) :
        isPrototype                          ? {kind: 'prototype', needs: [this.encode(owner)]} :
                                               this.describeData(value);
    const prototype = Object.getPrototypeOf(value);
    const isUsual = node.kind === 'function' ?
        !node.needs :
        prototype === (node.kind === 'array' ? Array : Object).prototype;
    if (!isUsual) node.prototype = this.encode(prototype);
    if (!Object.isExtensible(value)) node.closed = true;
    if (node.kind === 'view' || node.kind === 'url' || types.isStringObject(value)) return node;

    const classOwner = isPrototype ? owner : value;
    const classText = typeof classOwner === 'function' && isClass(sourceOf(classOwner)) ?
        sourceOf(classOwner) :
        '';
    // The class's own text defines these again, with the `super` and the private names they use.
    const isMember = (each) => typeof each === 'function' && classText.includes(sourceOf(each)) &&
        !isClass(sourceOf(each));
    node.properties = [];
    for (const key of Reflect.ownKeys(value).slice(node.items?.length ?? 0)) {
      let {value: held, get, set, writable, enumerable, configurable} =
          Object.getOwnPropertyDescriptor(value, key);
      if (node.kind === 'function' && (key === 'arguments' || key === 'caller')) continue;
      if (classText && [held, get, set].some(isMember)) continue;
      if (key === 'stack' && node.kind === 'error')
        [held, get, set, writable] = [value.stack, undefined, undefined, true];
      if (key === 'prototype' && node.kind === 'function' && types.isGeneratorFunction(value))
        continue;
      const flags = (writable ? 1 : 0) | (enumerable ? 2 : 0) | (configurable ? 4 : 0);
      const parts = get || set ? [get, set] : [held];
      node.properties.push([this.encode(key), flags, ...parts.map((part) => this.encode(part))]);
    }
    return node;
  }

  // Returns whether a cell has put this function into a built-in object. Node's own are closures.
  isPatch(value) {
    const path = this.provided.get(value);
    if (path?.at(-1) === 'prototype') value = ownValue(value, 'constructor');
    if (typeof value !== 'function' || !path || path[0] === 'import' || path[1]?.startsWith('/'))
      return false;
    return !sourceOf(value).endsWith('[native code] }') && closureOf(value).length === 0;
  }

  describeFunction(fn) {
    const source = sourceOf(fn);
    if (source.endsWith('[native code] }')) throw new Flaw('a bound or native function');
    const words = new Set(source.match(/[\p{ID_Continue}$]+/gu));
    const isOwnName = (name, value) => value === fn &&
        new RegExp(`^(class|(async )?function\\*?)\\s+${name.replaceAll('$', '\\$')}\\b`)
            .test(source);
    const captured =
        closureOf(fn).find(([name, value]) => words.has(name) && !isOwnName(name, value));
    if (captured) throw new Flaw(`a closure over '${captured[0]}'`);
    const node = {kind: 'function', data: source};
    if (isClass(source)) {
      if (STATIC_EFFECT.test(source))
        throw new Flaw('a class with static code or private static fields');
      if (HERITAGE.test(source))
        node.needs = [this.encode(Object.getPrototypeOf(fn))];
      else if (/^class\s*[\w$]*\s+extends\b/.test(source))
        throw new Flaw('a class with a computed base');
    } else {
      const isArrow = !fn.prototype && /^(async\s*)?([\w$]+\s*=>|\()/.test(source);
      const outer = isArrow ? ['this', 'arguments', 'super'] : ['super'];
      const used = outer.find((word) => words.has(word)) ?? source.match(/\.#[\w$]+/)?.[0];
      if (used) throw new Flaw(`a function that uses '${used}' from the code around it`);
      if (strictCells.some((cell) => cell.includes(source))) node.strict = true;
    }
    return node;
  }

  // Throws unless all of an instance's state is in its properties or in a type that is handled.
  checkClassOf(value) {
    if (this.goodPrototypes.has(Object.getPrototypeOf(value))) return;
    for (let each = value; (each = Object.getPrototypeOf(each));) {
      const owner = ownValue(each, 'constructor');
      const name = owner?.name || each[Symbol.toStringTag];
      if (typeof owner !== 'function' || owner.prototype !== each) {
        if (Object.hasOwn(each, Symbol.toStringTag)) throw new Flaw(`an instance of ${name}`);
      } else if (!DATA_CLASSES.includes(owner)) {
        const isBuiltIn = globalThis[name] === owner &&
            (owner === Error || Error.isPrototypeOf(owner) || TypedArray.isPrototypeOf(owner));
        if (isBuiltIn && sourceOf(owner).endsWith('[native code] }')) continue;
        if (this.provided.has(owner) || sourceOf(owner).endsWith('[native code] }'))
          throw new Flaw(`an instance of ${name}`);
        if (/\.#[\w$]/.test(sourceOf(owner)))
          throw new Flaw(`an instance of ${name}, which has private fields`);
        try {
          this.describeFunction(owner);
        } catch {
          throw new Flaw(`an instance of ${name}`);
        }
      }
    }
    this.goodPrototypes.add(Object.getPrototypeOf(value));
  }

  describeData(value) {
    this.checkClassOf(value);
    const all = (values) => Array.from(values, (each) => this.encode(each));
    if (Array.isArray(value)) {
      // Any other array has its elements among its properties.
      const isPlain = Object.isExtensible(value) &&
          Object.keys(value)[value.length - 1] === String(value.length - 1);
      return {kind: 'array', items: isPlain ? all(Array.prototype.values.call(value)) : []};
    }
    if (types.isMap(value))
      return {kind: 'map', entries: all([...Map.prototype.entries.call(value)].flat())};
    if (types.isSet(value)) return {kind: 'set', entries: all(Set.prototype.values.call(value))};
    if (types.isDate(value))
      return {kind: 'date', data: String(Date.prototype.getTime.call(value))};
    if (types.isRegExp(value)) return {kind: 'regexp', data: [value.source, value.flags]};
    if (types.isNativeError(value)) return {kind: 'error'};
    if (types.isBoxedPrimitive(value)) return {kind: 'boxed', needs: all([value.valueOf()])};
    if (types.isArrayBuffer(value)) {
      if (value.resizable) throw new Flaw('a resizable ArrayBuffer');
      return {kind: 'buffer', data: this.buffers.push(new Uint8Array(value)) - 1};
    }
    if (ArrayBuffer.isView(value)) {
      const type = value[Symbol.toStringTag];
      // A small Buffer is a slice of node's pool, and the rest of the pool is not its data.
      const isPooled = Buffer.isBuffer(value) && value.buffer.byteLength === Buffer.poolSize &&
          value.length < Buffer.poolSize / 2;
      const view = isPooled ? new Uint8Array(value) : value;
      return {
        kind: 'view',
        needs: all([view.buffer]),
        data: [type, view.byteOffset, view.length ?? view.byteLength]
      };
    }
    if (value instanceof URL) return {kind: 'url', data: value.href};
    if (types.isModuleNamespaceObject(value) || types.isExternal(value))
      throw new Flaw('a native object');
    return {kind: 'object'};
  }
}

module.exports = {
  Encoder,
  HERITAGE,
  isClass,
  isReplacedGlobal
};
