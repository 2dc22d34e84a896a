// Reaches V8's inspector, which can evaluate code as a console does and look inside functions.
'use strict';

const HAND_OVER = Symbol.for('sandhost.handOver');
const debug = new (require('inspector').Session)();
debug.connect();

// Calls the inspector, which answers at once on its own thread.
function ask(method, parameters) {
  let answer;
  debug.post(method, parameters, (failure, reply) => (answer = failure ?? reply));
  if (answer instanceof Error) throw answer;
  return answer;
}

// Returns the real value that one of the inspector's remote objects describes.
function unwrap(remote) {
  const {objectId, unserializableValue, value} = remote;
  if (!objectId) return unserializableValue ? (0, eval)(unserializableValue) : value;
  let found;
  globalThis[HAND_OVER] = (object) => (found = object);
  const functionDeclaration =
      'function () { \'use strict\'; globalThis[Symbol.for(\'sandhost.handOver\')](this); }';
  debug.post('Runtime.callFunctionOn', {objectId, functionDeclaration});
  delete globalThis[HAND_OVER];
  debug.post('Runtime.releaseObject', {objectId});
  return found;
}

// Declares each [name, keyword, value] as a cell would, so that a later cell can declare it again.
// With no keyword, it assigns to the name.
function declare(variables) {
  const statements =
      variables.map(([name, keyword], at) => `${keyword} ${name} = __sandhost[${at}][2];`);
  globalThis.__sandhost = variables;
  return new Promise((resolve, reject) => {
    const expression = `${statements.join('')} void 0`;
    debug.post('Runtime.evaluate', {expression, replMode: true}, (failure, reply) => {
      delete globalThis.__sandhost;
      if (failure || reply.exceptionDetails)
        reject(failure ?? unwrap(reply.result));
      else
        resolve();
    });
  });
}

// Returns the names that cells have declared with `let`, `const` or `class`.
const lexicalNames = () => [...new Set(ask('Runtime.globalLexicalScopeNames').names)];

module.exports = {
  debug,
  ask,
  unwrap,
  declare,
  lexicalNames
};
