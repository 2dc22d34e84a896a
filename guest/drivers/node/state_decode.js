// Rebuilds JavaScript values from the nodes that state_encode.js makes.
'use strict';

const {send} = require('./channel');
const {nodeRequire} = require('./driver');
const {strictCells} = require('./session');
const {HERITAGE, isClass} = require('./state_encode');

class Decoder {
  objects = new Map();
  unfilled = [];
  flaws = new Map();
  holders = new Map();

  // `imported` gives the namespace of a module that the state names, or throws.
  constructor(nodes, buffers, rebase, imported) {
    Object.assign(this, {nodes, buffers, rebase, imported});
  }

  // Returns the value of a JSON form. A new object is empty until `fill` has run.
  decode(form, holder) {
    if (!Array.isArray(form)) return form;
    const [index, text] = form;
    if (typeof index !== 'number') return index && (index === 'bigint' ? BigInt : Number)(text);
    if (!this.objects.has(index)) {
      this.objects.set(index, undefined);
      this.holders.set(index, []);
      this.attempt(index, () => {
        const node = this.nodes[index];
        const needs = (node.needs ?? []).map((each) => this.decode(each, index));
        if (this.flaws.has(index)) return;
        this.objects.set(index, this.make(node, ...needs));
        this.unfilled.push(index);
      });
    }
    if (holder !== undefined) {
      this.holders.get(index).push(holder);
      if (this.flaws.has(index)) this.spoil(holder, this.flaws.get(index));
    }
    return this.objects.get(index);
  }

  attempt(index, action) {
    try {
      action();
    } catch (error) {
      this.spoil(index, String(error).split('\n')[0].slice(0, 200));
    }
  }

  spoil(first, reason) {
    for (const pending = [first]; pending.length > 0;) {
      const index = pending.pop();
      if (this.flaws.has(index)) continue;
      this.flaws.set(index, reason);
      for (const holder of this.holders.get(index)) pending.push(holder);
    }
  }

  make({kind, data, strict}, needed) {
    switch (kind) {
      case 'object': return {};
      case 'array': return [];
      case 'map': return new Map();
      case 'set': return new Set();
      case 'date': return new Date(Number(data));
      case 'regexp': return new RegExp(...data);
      case 'error': return new Error();
      case 'boxed': return Object(needed);
      case 'url': return new URL(data);
      case 'symbol': return Symbol(data);
      case 'registered': return Symbol.for(data);
      case 'buffer': return new Uint8Array(this.buffers[data]).buffer;
      case 'view': return new globalThis[data[0]](needed, data[1], data[2]);
      case 'prototype': return needed.prototype;
      case 'function': return makeFunction(data, strict, needed);
      case 'provided': {
        const [root, ...path] = data;
        const start = root === 'global' ? globalThis :
            root === 'import'           ? this.imported(path.shift()) :
                                          nodeRequire(this.rebase(path.shift()));
        const found = path.reduce((object, key) => object[key], start);
        if (found === undefined) throw new Error(`${data.slice(1).join('.')} does not exist`);
        return found;
      }
    }
    throw new Error(`this release does not know the kind '${kind}'`);
  }

  // Gives every new object its contents.
  fill() {
    for (let count = 1; this.unfilled.length > 0; count++) {
      if (count % 100000 === 0) send('busy');
      const index = this.unfilled.pop();
      const {kind, items = [], entries = [], properties = [], prototype, closed} =
          this.nodes[index];
      const object = this.objects.get(index);
      const decode = (form) => this.decode(form, index);
      this.attempt(index, () => {
        for (const item of items) object.push(decode(item));
        for (let at = 0; at < entries.length; at++) {
          if (kind === 'set')
            object.add(decode(entries[at]));
          else
            object.set(decode(entries[at]), decode(entries[++at]));
        }
        for (const [key, flags, ...parts] of properties) {
          const [value, set] = parts.map(decode);
          const shape = parts.length > 1 ? {get: value, set} : {value, writable: !!(flags & 1)};
          Object.defineProperty(
              object, decode(key),
              {...shape, enumerable: !!(flags & 2), configurable: !!(flags & 4)});
        }
        if (prototype !== undefined) Object.setPrototypeOf(object, decode(prototype));
        if (closed) Object.preventExtensions(object);
      });
    }
  }
}

// Evaluates the text of a function, a method or a class in the global scope.
function makeFunction(source, isStrict, base) {
  const run = (text) =>
      require('vm').runInThisContext((isStrict ? '"use strict";' : '') + text, 'restored');
  if (isStrict) strictCells.push(source);
  if (base) {
    // The text names its base, which for a moment must be the class that it meant.
    const [root, ...path] = source.match(HERITAGE)[1].split('.');
    const before = Object.getOwnPropertyDescriptor(globalThis, root);
    const value = path.reduceRight((inner, key) => ({[key]: inner}), base);
    Object.defineProperty(globalThis, root, {value, configurable: true});
    try {
      return run(`(${source})`);
    } finally {
      delete globalThis[root];
      if (before) Object.defineProperty(globalThis, root, before);
    }
  }
  try {
    return run(`(${source})`);
  } catch (error) {
    if (isClass(source)) throw error;
    // A method's own name may be computed, and is restored as a property anyway.
    const holder =
        run(`({${source.replace(/^((async|get|set)\s+)?(\*\s*)?\[[^\]]*\]/, '$1$3method')}})`);
    const {value, get, set} = Object.getOwnPropertyDescriptor(holder, Reflect.ownKeys(holder)[0]);
    return value ?? get ?? set;
  }
}

module.exports = {Decoder};
