"""Gives each copy of a template the random numbers that a cold start would have.

Preloaded modules may hold random generators. One that was seeded on purpose must keep its sequence,
and every other must be reseeded in each copy. To tell them apart, a second process imports the same
modules: a generator that ends up in the same state in both was seeded on purpose.
"""

import gc
import marshal
import os
import sys
import time

from . import hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Maps each module that has a global generator to a function that returns the generator's state.
GLOBALS: dict[str, Callable[[Any], object]] = {
    "random": lambda module: module.getstate(),
    "numpy.random": lambda module: module.get_state(legacy=False),
    "torch": lambda module: module.initial_seed(),
}
# Maps each module whose global generator must be reseeded to the fingerprint that it began with.
unseeded_globals: dict[str, int] = {}
# A new copy calls each of these functions with its own entropy.
reseed_steps: list[Callable[[int], object]] = []


def fingerprint(state: Any) -> int:
    """Returns a number that identifies a generator's state."""
    return hash(marshal.dumps(state, 2)) % 2**64


def note_global(name: str) -> None:
    """Records the first state of the module's global generator when the module is imported."""

    def note(module: Any) -> None:
        unseeded_globals[name] = fingerprint(GLOBALS[name](module))

    hooks.after_import(name, note)


def class_of(module: str, name: str) -> Any:
    """Returns a class if its module is loaded, or else an empty tuple, which matches no type."""
    return getattr(sys.modules.get(module), name, ())


def find_generators() -> list[tuple[Any, int]]:
    """Returns every generator with its fingerprint, except the global ones that are unused."""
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
        else:  # This is a subclass with an algorithm of its own.
            state = plain.getstate(each), repr(vars(each))
        found.append((each, fingerprint(state)))
    return found


def instances(kinds: Any) -> list[Any]:
    """Returns every object of the given types, including the frozen ones."""
    gc.unfreeze()
    return [each for each in gc.get_objects() if issubclass(type(each), kinds)]


def import_modules(load: Callable[[], str] | None) -> None:
    """Calls `load`, and plans what `reseed` has to do. Exits if either fails.

    `load` imports the modules, and returns why it could not, or an empty string.
    """
    for name in GLOBALS:
        note_global(name)
    if load:
        # A generator that existed before the fork is alike in both processes, whether or not it was
        # seeded.
        earlier = {state_id for _, state_id in find_generators()}
        second_import = start_second_import(load)
        if failure := load():
            raise SystemExit(failure)
        found = find_generators()
        seeded = second_import(bool(found)) - earlier
        for each, state_id in found:
            plan_reseed(each, state_id, state_id in seeded)
        # A RandomState may hold a spare normal deviate, and setting its state drops that.
        for each in instances(class_of("numpy.random", "RandomState")) if reseed_steps else ():
            if fingerprint(state := each._bit_generator.state) not in seeded and (
                each is not sys.modules["numpy.random"].mtrand._rand
            ):
                each.set_state(state)
    for name in GLOBALS:
        del hooks.import_hooks[name]


def start_second_import(load: Callable[[], str]) -> Callable[[bool], set[int]]:
    """Forks the process that imports the modules a second time, and returns a function to end it.

    Given True, that function has the process import the modules, and returns the fingerprints that
    it found. Given False, it ends the process without the import.
    """
    (request_in, request_out), (answer_in, answer_out) = os.pipe(), os.pipe()
    child = os.fork()
    if not child:
        try:
            os.close(request_out)
            # The clock is shifted so that a seed taken from it differs, even if it counts whole
            # seconds.
            clock = time.time
            time.time = lambda: clock() + 2
            if os.read(request_in, 1) == b"y" and not load():
                with open(answer_out, "w") as answer:
                    print(*(state_id for _, state_id in find_generators()), file=answer)
        finally:
            os._exit(0)
    os.close(request_in)
    os.close(answer_out)

    def finish(is_needed: bool) -> set[int]:
        with open(request_out, "wb", 0) as request, open(answer_in) as answer:
            request.write(b"y" if is_needed else b"n")
            state_ids = answer.readline() if is_needed else "\n"
        os.waitpid(child, 0)
        if not state_ids:
            raise SystemExit("a preloaded module has a random generator, and cannot load twice")
        return set(map(int, state_ids.split()))

    return finish


def plan_reseed(each: Any, state_id: int, is_seeded: bool) -> None:
    """Adds the step that a copy must take for one generator.

    Each new seed depends on the old state, so that generators which were alike stay alike.
    """
    plain, seeds = class_of("_random", "Random"), class_of("numpy.random", "SeedSequence")
    if issubclass(type(each), type(sys)):
        if is_seeded:
            del unseeded_globals[each.__name__]
        if is_seeded and each.__name__ == "random":
            # Python reseeds `random` at every fork, so its seeded state has to be restored.
            state = each.getstate()
            reseed_steps.append(lambda _: each.setstate(state))
    elif is_seeded:
        return
    elif isinstance(each, seeds):
        # Seed sequences are reseeded first, because bit generators are made from them.
        old, rest = fingerprint(repr(each.entropy)), each.state
        del rest["entropy"]
        reseed_steps.insert(0, lambda entropy: seeds.__init__(each, entropy ^ old, **rest))
    elif not isinstance(each, plain):
        plan_numpy_reseed(each, state_id)
    elif type(each).random is plain.random:
        reseed_steps.append(lambda entropy: plain.seed(each, entropy ^ state_id))
        if hasattr(each, "gauss_next"):
            each.gauss_next = None
    else:
        raise SystemExit(f"a preloaded module holds a {type(each)}, which cannot be reseeded")


def plan_numpy_reseed(bits: Any, state_id: int) -> None:
    """Adds the step for a NumPy bit generator. An unused one restarts from its seed sequence."""
    make, seed = type(bits), bits._seed_seq
    is_unused = seed is not None and fingerprint(make(seed).state) == state_id
    reseed_steps.append(
        lambda entropy: setattr(
            bits, "state", make(seed if is_unused else entropy ^ state_id).state
        )
    )


def reseed(is_fork: bool) -> None:
    """Reseeds the generators in a new copy. After a real fork, Python has reseeded `random`."""
    for name in unseeded_globals:
        if not (is_fork and name == "random"):
            sys.modules[name].seed()
    if reseed_steps:
        entropy = int.from_bytes(os.urandom(16), "big")
        for step in reseed_steps:
            step(entropy)
    if "_ssl" in sys.modules:
        sys.modules["_ssl"].RAND_add(os.urandom(32), 32.0)
