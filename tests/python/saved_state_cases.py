"""Sessions to save, with the checks that must pass after a restore.

Each case is the code before, the code after, and the names that warnings must give.
"""

PYTHON = {
    "sharing": (
        """
a = [1]; b = a; c = {'k': (a, a)}; a.append(c)
big = bytes(range(256)) * 1000; text = 'é\\udc80' * 70000; memory = bytearray(big)
together = [big, text, memory, b'x' * 65536, 1, b'y' * 65536, b'z' * 65536]
6 * 7""",
        """
assert _ == 42 and a is b is c['k'][1] and a[1] is c
assert together[0] is big and together[1] is text and together[2] is memory
assert type(big) is bytes and type(memory) is bytearray and big == memory == bytes(range(256)) * 1000
assert text == 'é\\udc80' * 70000 and together[3:] == [b'x' * 65536, 1, b'y' * 65536, b'z' * 65536]
assert [n for n in globals() if n in ('a', 'b', 'c', 'text')] == ['a', 'b', 'c', 'text']""",
        [],
    ),
    "functions": (
        """
import contextlib, functools, inspect, re
found = list(re.finditer('(a)b?', 'xaab'))
rate = 2
def scale(x: int, by=3, *, extra=[]) -> int:
    "Scales."
    return x * rate * by
def counter():
    n = 0
    def up():
        nonlocal n
        n += 1
    def again(k): return k and again(k - 1)
    return up, lambda: n, again
up, read, again = counter(); up()
pair = (lambda x: x + 1, lambda x: x.real)
@functools.lru_cache(maxsize=7)
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
@contextlib.contextmanager
def managed(): yield rate
async def later(): return rate
def lazy():
    import json
    return json.dumps(1)
twice = functools.partial(scale, by=2)
show = display
!true""",
        """
rate = 10; up()
assert [(each.span(), each[1]) for each in found] == [((1, 2), 'a'), ((2, 4), 'a')]
assert scale(1) == 30 and twice(1) == 20 and read() == 2 and again(3) == 0 and lazy() == '1'
assert scale.__doc__ == 'Scales.' and scale.__annotations__ == {'x': int, 'return': int}
assert fib(60) == 1548008755920 and fib.cache_info().maxsize == 7
assert [f(1) for f in pair] == [2, 1] and await later() == 10 and show is display
with managed() as value: assert value == 10
assert 'x * rate * by' in inspect.getsource(scale)""",
        [],
    ),
    "classes": (
        """
import abc, functools, typing
class Base(abc.ABC):
    made = []
    def __init_subclass__(cls, tag): Base.made.append((tag, cls))
    @abc.abstractmethod
    def area(self): ...
    @classmethod
    def make(cls): return cls()
    @staticmethod
    def unit(): return 'm'
class Square(Base, tag='s'):
    def __init__(self): super().__init__(); self.__side = 3
    def area(self): return self.__side ** 2
    @property
    def side(self): return self.__side
    @functools.cached_property
    def cached(self): return 5
class Slim:
    __slots__ = ('x', '__y')
class Meta(type):
    count = 0
    def __init__(cls, *a): Meta.count += 1
class Counted(metaclass=Meta): pass
class Failure(Exception):
    def __init__(self, code, why): super().__init__(why); self.code = code
class Node:
    def __init__(self, name): self.name = name; self.next = set()
    def __hash__(self): return hash(self.name)
T = typing.TypeVar('T')
class Box(typing.Generic[T]): pass
class Shape(typing.TypedDict):
    sides: int
square = Square(); area = square.area; slim = Slim(); slim.x = 1; failure = Failure(4, 'why')
node = Node('a'); other = Node('b'); node.next.add(other); other.next.add(node)""",
        """
assert isinstance(square, Base) and type(Square.make()) is Square and area.__self__ is square
assert (area(), square.side, square.cached, Base.unit()) == (9, 3, 5, 'm')
assert Base.made == [('s', Square)] and Base.__abstractmethods__ == {'area'}
assert slim.x == 1 and not hasattr(slim, '__dict__') and Meta.count == 1 and type(Counted) is Meta
assert (failure.code, str(failure)) == (4, 'why') and node in other.next and other in node.next
assert Box[int]().__class__ is Box and Shape(sides=1) == {'sides': 1}""",
        [],
    ),
    "generated classes": (
        """
import collections, dataclasses, enum, typing
@dataclasses.dataclass(frozen=True, order=True)
class Point:
    x: int
    y: int = 2
    limit: typing.ClassVar[int] = 9
@dataclasses.dataclass
class Bag:
    size: dataclasses.InitVar[int]
    items: list = dataclasses.field(default_factory=list, metadata={'a': 1})
    def __post_init__(self, size): self.items += [0] * size
@dataclasses.dataclass
class Sack(Bag):
    name: str = 'sack'
    def __repr__(self): return 'mine'
class Planet(enum.Enum):
    EARTH = (5, 6)
    HOME = (5, 6)
    def __init__(self, mass, radius): self.mass = mass
    def heavy(self): return self.mass > 1
class Colour(str, enum.Enum):
    RED = 'red'
class Mode(enum.IntFlag):
    R = 1
    W = 2
Pair = collections.namedtuple('Pair', 'a b', defaults=[7])
class Row(typing.NamedTuple):
    n: int
    s: str = 's'
    def double(self): return self.n * 2
values = {Point(1): [Planet.EARTH, Colour.RED, Mode.R | Mode.W, Pair(1), Row(2), Sack(1)]}""",
        """
planet, colour, mode, pair, row, sack = values[Point(1, 2)]
assert planet is Planet.HOME and planet.heavy() and list(Planet) == [planet] and Planet((5, 6)) is planet
assert colour is Colour('red') and colour == 'red' and mode == 3 and Mode.R in mode and Mode.W.name == 'W'
assert pair == Pair(1, 7) and repr(pair) == 'Pair(a=1, b=7)' and row._replace(n=4).double() == 8
assert repr(Point(1)) == 'Point(x=1, y=2)' and Point(1) < Point(2) and Point.limit == 9
assert dataclasses.asdict(sack) == {'items': [0], 'name': 'sack'} and sack == Sack(1) and repr(sack) == 'mine'
assert Bag(0).items is not Bag(0).items and dataclasses.fields(Bag)[0].metadata == {'a': 1}
assert [f.type for f in dataclasses.fields(Point)] == [int, int]
try: Point(1).z = 2
except dataclasses.FrozenInstanceError: pass
else: raise AssertionError""",
        [],
    ),
    "modules and the process": (
        """
from __future__ import annotations
import os, sys, pathlib, logging, xml.dom.minidom
from dataclasses import MISSING
os.makedirs('lib/sub'); sys.path.insert(0, os.path.abspath('lib'))
with open('lib/mine.py', 'w') as f: f.write('print("loading")\\nseen = {}\\nclass Thing: pass')
import mine
from mine import seen
seen['a'] = mine.Thing(); here = pathlib.Path('lib').resolve(); log = logging.getLogger('x')
os.chdir('lib/sub'); os.environ['MINE'] = 'é'; os.environ['PATH'] += ':/more'; del os.environ['LANG']
held = [os.environ, sys.stdout, sys.path, globals()]""",
        """
def annotated(x: Undefined): pass
import dataclasses
assert xml.dom.minidom.parseString('<a/>') and MISSING is dataclasses.MISSING
assert mine.seen is seen and type(seen['a']) is mine.Thing and log is logging.getLogger('x')
assert f.closed and f.name == 'lib/mine.py' and here == pathlib.Path.cwd().parent == pathlib.Path(sys.path[0])
assert os.environ['MINE'] == 'é' and 'LANG' not in os.environ
assert os.environ['PATH'].endswith('bin:/more') or os.environ['PATH'].count(':/more') == 1
assert all(a is b for a, b in zip(held, [os.environ, sys.stdout, sys.path, globals()]))""",
        [],
    ),
    "settings": (
        """
import decimal, logging, sys, warnings
decimal.getcontext().prec = 5; warnings.filterwarnings('error', 'loud'); sys.setrecursionlimit(4321)
logging.basicConfig(filename='log', level=logging.INFO, format='{levelname}!{message}', style='{')""",
        """
logging.info('hi')
assert str(decimal.Decimal(1) / 3) == '0.33333' and open('log').read().endswith('INFO!hi\\n')
assert sys.getrecursionlimit() == 4321 and all(name.isidentifier() for name in list(globals()))
try: warnings.warn('loud')
except UserWarning: pass
else: raise AssertionError""",
        [],
    ),
    "objects that differ between versions": (
        """
import dataclasses, datetime, logging, typing
from typing import Any, Callable, Dict, List, Literal, Optional, Tuple, Union
def hints(): return [List, List[int], Dict[str, Any], Optional[int], Union[int, str], Literal['a'], Tuple[int, ...], Callable[[int], str], typing.AnyStr]
def typed(a: Optional[List[int]] = None) -> Union[int, str]: return 1
@dataclasses.dataclass
class Row:
    tags: Optional[List[str]] = None
class Loud(logging.Formatter):
    def format(self, record): return super().format(record).upper()
kinds, row, moment = hints(), Row(['a']), datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone.utc)
formats = [Loud('%(message)s!'), Loud('{message}!', style='{'), Loud('${message}!', style='$')]""",
        """
assert kinds == hints() and kinds[0] is List and kinds[-1] is typing.AnyStr and row == Row(['a'])
assert typing.get_type_hints(typed) == {'a': Optional[List[int]], 'return': Union[int, str]}
assert moment.tzinfo is datetime.timezone.utc
assert [each.format(logging.makeLogRecord({'msg': 'a'})) for each in formats] == ['A!'] * 3""",
        [],
    ),
    "what cannot be saved": (
        """
import os, socket, sqlite3, threading
shared = [1]
class Crashes:
    def __reduce__(self): os.abort()
mixed = [shared, 'word', threading.Lock()]
conn = socket.socket(); numbers = (n for n in [1]); file = open('f', 'w+'); db = sqlite3.connect(':memory:')
crashes = [shared, Crashes()]
kept = {'word': shared}
threading.Thread(target=threading.Event().wait, name='waiter', daemon=True).start()""",
        """
assert kept['word'] is shared and not {'mixed', 'conn', 'numbers', 'file', 'db', 'crashes'} & set(globals())""",
        ["mixed", "conn", "numbers", "file", "db", "crashes", "waiter"],
    ),
    "what cannot be loaded": (
        """
import os
open('gone.py', 'w').write('class Thing: pass')
import gone
os.remove('gone.py')
class Fails:
    def __init__(self): self.x = 1
    def __setstate__(self, state): raise ValueError('no')
first = [gone.Thing(), Fails(), [2], {3}]
inner = first[2]; cycle = []; outer = {'cycle': cycle, 'bad': first[1]}; cycle.append(outer)
last = (inner, first[3])""",
        """
assert last == ([2], {3}) and last[0] is inner and Fails().x == 1
assert not {'gone', 'first', 'cycle', 'outer'} & set(globals())""",
        ["gone", "first", "cycle", "outer"],
    ),
}

# These need the packages that the default Python has in the tests.
LIBRARIES = {
    "arrays, frames and plots": (
        """
import numpy as np, pandas as pd, matplotlib.pyplot as plt
grid = np.arange(12.0).reshape(3, 4); row = grid[1]; flipped = grid.T[::-1]
big = np.asfortranarray(np.arange(90000).reshape(300, 300)); corner = big[1:, 1:]
dates = np.arange(20000).astype('datetime64[s]'); later = dates[5:]
fixed = np.ones(10000); fixed.flags.writeable = False
odd = [np.array(5), np.zeros(0), np.array([{}, 1]), np.ones(3, 'i4,f8'), np.arange(9)[::2]]
frame = pd.DataFrame({'when': dates, 'n': range(20000), 's': 'x'}); same = {'frame': frame}
pd.set_option('display.float_format', lambda x: f'{x:.1f}'); np.set_printoptions(precision=2)
plt.style.use('ggplot'); figure, axes = plt.subplots(); plt.close()""",
        """
row[0] = -1; corner[0, 0] = -2; later[0] = 0
assert grid[1, 0] == flipped[3, 1] == -1 and big[1, 1] == -2 and big.flags.f_contiguous and big[2, 1] == 601
assert dates[5] == dates[0] and not fixed.flags.writeable and fixed.sum() == 10000
assert [each.tolist() for each in odd] == [5, [], [{}, 1], [(1, 1.0)] * 3, [0, 2, 4, 6, 8]]
frame.loc[0, 'n'] = 7
assert same['frame'] is frame and frame.n.sum() == 199990007 and frame.when[60].minute == 1
assert '0.3\\n' in str(pd.Series([1 / 3])) and str(np.array([1 / 3])) == '[0.33]'
assert plt.rcParams['axes.grid'] and axes.figure is figure""",
        [],
    ),
}

BASH = {
    "variables": (
        r"""
plain=$'a\nb\xff\'é'; export shared=1; declare -ri fixed=7; declare -a list=(a 'b c' [5]=$'\n')
declare -A map=(['k ]']=v); declare -n ref=list; declare -i later; declare -u loud=abc; empty=
length=1 field=2 count=3; PATH=/first:$PATH; unset LANG; set -- one 'two 2'; IFS=:
big=$(printf '%0300000d' 1); trick='(a b)'""",
        r"""
[[ $plain == $'a\nb\xff\'é' && $(bash -c 'echo $shared$plain') == 1 && ${fixed@a} == ir ]] || exit 1
[[ ${list[1]} == 'b c' && ${list[5]} == $'\n' && ${map['k ]']} == v && -R ref && $ref == a ]] || exit 2
later=1+1 loud+=d; [[ $later == 2 && $loud == ABCD && -v empty && $length$field$count == 123 ]] || exit 3
[[ $PATH == /first:/* && ! -v LANG && $# == 2 && $2 == 'two 2' && $IFS == : ]] || exit 4
[[ ${#big} == 300000 && $trick == '(a b)' && ${PATH@a} == x ]] || exit 5""",
        [],
    ),
    "functions and options": (
        r"""
shopt -s extglob
eval 'kind() { case $1 in +([0-9])) echo number;; *) cat <<END
text $1
END
esac; }'
export -f kind; cd() { echo mine; }; my-name() { echo dash; }
shopt -u extglob; shopt -s nullglob expand_aliases; alias hi='echo hello'; set -o pipefail -u -e
umask 027; mkdir -p a/b; pushd a >/dev/null; pushd b >/dev/null; trap 'echo got' USR1; exec 7>log""",
        r"""
[[ $(shopt -s extglob; kind 12) == number && $(bash -O extglob -c 'kind x') == 'text x' && $(cd) == mine ]] || exit 1
[[ $- == *e* && $- == *u* && -o pipefail && $(hi) == hello && $(my-name) == dash ]] || exit 2
shopt -q nullglob && ! shopt -q extglob && [[ $(umask) == 0027 ]] || exit 3
[[ $PWD == */a/b && ${#DIRSTACK[@]} == 3 && ${DIRSTACK[1]} -ef .. && $OLDPWD -ef .. ]] || exit 4
[[ $(trap -p USR1) == *'echo got'* ]] || exit 5""",
        ["7"],
    ),
}

JAVASCRIPT = {
    "data": (
        """
const a = [1, , NaN, -0, 2n, undefined]; let b = {a, when: new Date(5), re: /x/gi}; b.self = b;
var map = new Map([[a, new Set([b])]]); loose = Object.freeze({k: Symbol.for('k'), list: Object.freeze([1])});
const floats = new Float64Array([1, 2]), part = floats.subarray(1), bytes = Buffer.from('hi');
const error = new TypeError('bad'), url = new URL('http://a/b'), mark = Symbol('m'), marked = {[mark]: 1};
const fs = require('fs'), {join} = require('path'), assert = require('assert'), {log} = console;
const promises = require('fs').promises; var path = 'mine';
fs.mkdirSync('sub'); fs.writeFileSync('m.js', 'console.log("loading"); exports.f = () => 3');
const mine = require('./m.js'), {f} = mine; process.chdir('sub'); process.env.MINE = '1';""",
        """
assert.deepStrictEqual(a, [1, , NaN, -0, 2n, undefined]);
assert(b.a === a && b.self === b && +b.when === 5 && b.re.flags === 'gi' && map.get(a).has(b));
assert(Object.isFrozen(loose) && Object.isFrozen(loose.list) && loose.k === Symbol.for('k') && marked[mark]);
part[0] = 9; assert(floats[1] === 9 && bytes.toString() === 'hi' && url.pathname === '/b');
assert(error instanceof TypeError && error.message === 'bad' && error.stack.includes('cell-1'));
assert(fs === require('fs') && join('a', 'b') === 'a/b' && f === mine.f && f() === 3 && path === 'mine');
assert(process.cwd().endsWith('/sub') && process.env.MINE === '1' && promises === fs.promises);
assert.throws(() => { a = 1; }); let b2 = b; b = b2; assert(log === console.log);""",
        [],
    ),
    "functions and classes": (
        """
let rate = 2; function scale(x) { return x * rate; } scale.note = 1;
const arrow = async (x) => x + rate, tools = {twice(x) { return 2 * x; }, get one() { return 1; }};
function* count() { yield rate; }
class Shape { static made = 0; constructor() { Shape.made++; } get name() { return 'shape'; } }
class Square extends Shape { side = 3; get name() { return super.name + '!'; } }
class Failure extends Error {}
function Old() { this.x = 1; } Old.prototype.get = function () { return this.x; };
Shape.prototype.added = () => 4;
const square = new Square(), old = new Old(), failure = new Failure('f');""",
        """
rate = 10; const ok = require('assert');
ok(scale(1) === 10 && scale.note === 1 && await arrow(1) === 11 && count().next().value === 10);
ok(tools.twice(tools.one) === 2 && square instanceof Shape && square.name === 'shape!' && square.side === 3);
ok(Shape.made === 1 && square.added() === 4 && old.get() === 1 && old instanceof Old);
ok(failure instanceof Failure && failure.message === 'f');""",
        [],
    ),
    "what cannot be saved": (
        """
const shared = [1], next = (() => { let n = 0; return () => ++n; })(), promise = Promise.resolve(1);
class Secret { #x = 1; get x() { return this.#x; } }
class Handler { constructor() { this.on = () => this; } }
const secret = new Secret(), handler = new Handler(), mixed = [shared, new WeakMap()], kept = {shared};
const timer = setInterval(() => {}, 1e6), emitter = new (require('events'))(), steps = [1].values();""",
        """
require('assert')(kept.shared === shared && new Secret().x === 1 && typeof next + typeof mixed === 'undefinedundefined')""",
        ["next", "promise", "secret", "handler", "mixed", "timer", "emitter", "steps"],
    ),
}

CASES = {
    f"{language}: {name}": (language, *case)
    for language, cases in {
        "python": PYTHON | LIBRARIES,
        "bash": BASH,
        "javascript": JAVASCRIPT,
    }.items()
    for name, case in cases.items()
}
