// Rewrites a cell's `import` and `export`, which a script cannot have. Every line keeps its number.
//
// V8 finds them, so that the words are left alone in strings, comments and properties. It compiles
// a copy in which each `import` is spelt `export`, and reports the first that is a keyword.
'use strict';

const vm = require('vm');
const {ask} = require('./inspector');

const GAP = String.raw`(?:\s|//.*|/\*[^]*?\*/)*`;
const STRING = String.raw`(?:'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*")`;
const NAME = String.raw`[\p{ID_Continue}$]+`;
const LIST = String.raw`\{(?:${STRING}|//.*\n|/\*[^]*?\*/|[^'"/}])*\}`;
const STAR = String.raw`\*(?:${GAP}as\b${GAP}(?<namespace>${NAME}))?`;
const SOURCE = `(?<source>${STRING})(?:[ \t]*(?:with|assert)${GAP}(?<attributes>${LIST}))?`;
const CLAUSE = `(?:(?<first>${NAME})${GAP},?${GAP})?(?:${STAR}|(?<list>${LIST}))?`;
const at = (pattern) => new RegExp(pattern, 'uy');
const FORMS = {
  expression: at(`import(?=${GAP}[(.])`),
  declaration: at(`(?:im|ex)port${GAP}(?:${CLAUSE}${GAP}from${GAP})?${SOURCE}`),
  exportList: at(`export${GAP}${LIST}`),
  exportNamed: at(`export(?:${GAP}default(?=${
      GAP}(?:class|(?:async\\s+)?function[\\s*]*)\\s*(?!extends\\b)(?<=[\\s*])${NAME})|(?!${
      GAP}default\\b))`),
  exportValue: at(`export${GAP}default`),
};

const literal = (text) => vm.runInThisContext(`(${text})`);

// Returns the offset of the first `import` or `export` that is a keyword, or -1.
function findKeyword(code) {
  const probe = code.replace(/\bimport\b/g, 'export');
  const expression = `(async () => {\n${probe}\n})`;
  const {exceptionDetails: error} =
      ask('Runtime.compileScript', {expression, sourceURL: '', persistScript: false});
  if (!error) return -1;
  const lines = probe.split(/(?<=\r\n|\r(?!\n)|[\n\u2028\u2029])/);
  const offset = lines.slice(0, error.lineNumber - 1).join('').length + error.columnNumber;
  return probe.startsWith('export', offset) ? offset : -1;
}

// Returns what a declaration imports. Each binding is [its name, the export's name or null].
function parseDeclaration(text, {first, namespace, list = '{}', source, attributes}) {
  const bindings = [];
  if (first) bindings.push([first, 'default']);
  if (namespace) bindings.push([namespace, null]);
  const entry =
      new RegExp(`//.*|/\\*[^]*?\\*/|(${NAME}|${STRING})(?:${GAP}as\\b${GAP}(${NAME}))?`, 'gu');
  for (const [, name, local = name] of list.matchAll(entry))
    if (name) bindings.push([local, /^['"]/.test(name) ? literal(name) : name]);
  return {
    specifier: literal(source),
    attributes: attributes && literal(attributes),
    bindings: text.startsWith('import') ? bindings : [],
  };
}

// Returns the text to put in place of the keyword at `offset`, and how much that replaces.
function rewriteAt(code, offset, found) {
  for (const [form, pattern] of Object.entries(FORMS)) {
    pattern.lastIndex = offset;
    const match = pattern.exec(code);
    if (!match) continue;
    if (form === 'expression') return ['__import', match[0].length];
    if (form === 'declaration') found.imports.push(parseDeclaration(match[0], match.groups));
    found.isModule = true;
    const blank = match[0].replace(/[^\r\n]/g, ' ');
    const filler = form === 'exportValue' ? ';0,' : ';';
    return [filler + blank.slice(filler.length), match[0].length];
  }
  return undefined;
}

// Returns {code, imports, isModule}. A syntax error is left for the cell's evaluation to report.
function rewrite(code) {
  const found = {code, imports: [], isModule: false};
  if (!/\b(im|ex)port\b/.test(code)) return found;
  ask('Runtime.enable');
  try {
    for (let offset; (offset = findKeyword(found.code)) >= 0;) {
      const [text, length] = rewriteAt(found.code, offset, found) ?? [];
      if (!text) break;
      found.code = found.code.slice(0, offset) + text + found.code.slice(offset + length);
    }
  } finally {
    ask('Runtime.disable');
  }
  return found;
}

module.exports = {rewrite};
