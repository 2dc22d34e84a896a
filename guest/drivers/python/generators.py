"""Gives each copy of a template the random numbers that a cold start would have.

A generator was seeded on purpose if a second, separate import leaves it in the same state. That
holds however the seed got there. Those keep their sequences, and every other one is reseeded.
"""

import gc
import marshal
import os
import sys
import time

from . import hooks, warmth

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Each module's global generator, as something that differs once that is seeded or used.
GLOBALS: dict[str, Callable[[Any], object]] = {
    "random": lambda module: module.getstate(),
    "numpy.random": lambda module: module.get_state(legacy=False),
    "torch": lambda module: module.initial_seed(),
}
# The modules whose global generator is to be reseeded, with the fingerprint that it began with.
unseeded_globals: dict[str, int] = {}
# Each takes a new sandbox's entropy.
steps: list[Callable[[int], object]] = []


def fingerprint(state: Any) -> int:
    return hash(marshal.dumps(state, 2)) % 2**64


def note_global(name: str) -> None:
    def note(module: Any) -> None:
        unseeded_globals[name] = fingerprint(GLOBALS[name](module))

    hooks.after_import(name, note)


def class_of(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, ())


def survey() -> list[tuple[Any, int]]:
    """Every generator and its fingerprint, but for global ones that nothing has touched."""
    found, known = [], []
    for name, first in unseeded_globals.items():
        module = sys.modules[name]
        if (now := fingerprint(GLOBALS[name](module))) != first:
            found.append((module, now))
        if name == "random":
            known.append(id(module._inst))
        elif name == "numpy.random":
            bits = module.mtrand._rand._bit_generator
            known += id(bits), id(bits._seed_seq)
    if "tempfile" in sys.modules:
        vars(sys.modules["tempfile"])["_name_sequence"] = None
    plain, system = class_of("_random", "Random"), class_of("random", "SystemRandom")
    bits, seeds = class_of("numpy.random", "BitGenerator"), class_of("numpy.random", "SeedSequence")
    for each in instances((plain, bits, seeds)):
        if id(each) in known or isinstance(each, system):
            continue
        if not isinstance(each, plain):
            state = each.pool if isinstance(each, seeds) else each.state
        elif type(each).random is plain.random:
            state = plain.getstate(each)
        else:  # A subclass with an algorithm of its own.
            state = plain.getstate(each), repr(vars(each))
        found.append((each, fingerprint(state)))
    return found


def instances(kinds: Any) -> list[Any]:
    gc.unfreeze()
    return [each for each in gc.get_objects() if issubclass(type(each), kinds)]


def preload(names: list[str]) -> None:
    """Imports the modules, and works out what `reseed` has to do. Exits if either fails."""
    for name in GLOBALS:
        note_global(name)
    if names:
        # What was there before the two imports parted is alike in both, seeded or not.
        earlier = {mark for _, mark in survey()}
        second_import = start_second_import(names)
        if failure := warmth.load(names):
            raise SystemExit(failure)
        found = survey()
        seeded = second_import(bool(found)) - earlier
        for each, mark in found:
            plan(each, mark, mark in seeded)
        # A RandomState may hold a normal deviate in reserve, which setting its state drops.
        for each in instances(class_of("numpy.random", "RandomState")) if steps else ():
            if fingerprint(state := each._bit_generator.state) not in seeded and (
                each is not sys.modules["numpy.random"].mtrand._rand
            ):
                each.set_state(state)
    for name in GLOBALS:
        del hooks.waiting[name]


def start_second_import(names: list[str]) -> Callable[[bool], set[int]]:
    """Forks a process that imports the modules only if the function returned is given True."""
    (orders, give_order), (answers, give_answer) = os.pipe(), os.pipe()
    child = os.fork()
    if not child:
        try:
            os.close(give_order)
            # A seed from the clock is not one on purpose, even if it counts whole seconds.
            clock = time.time
            time.time = lambda: clock() + 2
            if os.read(orders, 1) == b"y" and not warmth.load(names):
                with open(give_answer, "w") as answer:
                    print(*(mark for _, mark in survey()), file=answer)
        finally:
            os._exit(0)
    os.close(orders)
    os.close(give_answer)

    def finish(is_needed: bool) -> set[int]:
        with open(give_order, "wb", 0) as order, open(answers) as answer:
            order.write(b"y" if is_needed else b"n")
            marks = answer.readline() if is_needed else "\n"
        os.waitpid(child, 0)
        if not marks:
            raise SystemExit("a preloaded module has a random generator, and cannot load twice")
        return set(map(int, marks.split()))

    return finish


def plan(each: Any, mark: int, is_seeded: bool) -> None:
    """New seeds depend on old states, so that generators which were alike stay alike."""
    plain, seeds = class_of("_random", "Random"), class_of("numpy.random", "SeedSequence")
    if issubclass(type(each), type(sys)):
        if is_seeded:
            del unseeded_globals[each.__name__]
        if is_seeded and each.__name__ == "random":
            # Python reseeds this one at every fork.
            state = each.getstate()
            steps.append(lambda _: each.setstate(state))
    elif is_seeded:
        return
    elif isinstance(each, seeds):
        # These come first, for the bit generators that are made from them.
        old, rest = fingerprint(repr(each.entropy)), each.state
        del rest["entropy"]
        steps.insert(0, lambda entropy: seeds.__init__(each, entropy ^ old, **rest))
    elif not isinstance(each, plain):
        plan_for_numpy(each, mark)
    elif type(each).random is plain.random:
        steps.append(lambda entropy: plain.seed(each, entropy ^ mark))
        if hasattr(each, "gauss_next"):
            each.gauss_next = None
    else:
        raise SystemExit(f"a preloaded module holds a {type(each)}, which cannot be reseeded")


def plan_for_numpy(bits: Any, mark: int) -> None:
    make, seed = type(bits), bits._seed_seq
    is_unused = seed is not None and fingerprint(make(seed).state) == mark
    steps.append(
        lambda entropy: setattr(bits, "state", make(seed if is_unused else entropy ^ mark).state)
    )


def reseed(is_fork: bool) -> None:
    for name in unseeded_globals:
        if not (is_fork and name == "random"):
            sys.modules[name].seed()
    if steps:
        entropy = int.from_bytes(os.urandom(16), "big")
        for step in steps:
            step(entropy)
    if "_ssl" in sys.modules:
        sys.modules["_ssl"].RAND_add(os.urandom(32), 32.0)
