"""A random generator that a preloaded module made gives what it would after a cold start."""

import json
import logging

import pytest
import sandhost
from conftest import python

HEAD = """
import copy, os, random, time
from numpy import random as nr
class Subclass(random.Random):
    def __init__(self, seed=None):
        super().__init__(seed)
class Reseeding(random.Random):
    def seed(self, a=None):
        super().seed(a)
def used(each, method):
    getattr(each, method)()
    return each
def reset(each, *seed):
    each.seed(*seed)
    return each
"""
# Each key makes a generator, and its value draws from it. SEED is replaced by a number or nothing.
GENERATORS = {
    "random.Random(SEED)": "random()",
    "Subclass(SEED)": "random()",
    "Reseeding(SEED)": "random()",
    "used(random.Random(SEED), 'gauss')": "gauss()",
    "reset(random.Random(7), SEED)": "random()",
    "nr.RandomState(SEED)": "rand()",
    "used(nr.RandomState(SEED), 'randn')": "randn()",
    "reset(nr.RandomState(7), SEED)": "rand()",
    "nr.default_rng(SEED)": "random()",
    "used(nr.default_rng(SEED), 'random')": "random()",
    "nr.default_rng(SEED) ": "spawn(1)[0].random()",
    "nr.default_rng(SEED).spawn(2)[1]": "random()",
    "nr.PCG64(SEED).jumped()": "random_raw()",
    "nr.MT19937(SEED)": "random_raw()",
    "nr.Philox(SEED)": "random_raw()",
    "nr.SFC64(SEED)": "random_raw()",
    "nr.SeedSequence(SEED)": "generate_state(2).tolist()",
    "nr.SeedSequence(SEED).spawn(1)[0]": "generate_state(2).tolist()",
    "reset(random, SEED)": "random()",
    "reset(nr, SEED)": "rand()",
}


def draws(folder, generators, **options):
    """Returns what three sandboxes draw from each generator, and the code that they ran."""
    folder.chmod(0o755)
    (folder / "made.py").write_text(HEAD + f"all = [{', '.join(generators)}]\n")
    drawn = ", ".join(f"str(made.all[{i}].{how})" for i, how in enumerate(generators.values()))
    code = f"import json, made; print(json.dumps([{drawn}]))"
    with sandhost.Host(options={"preload": ["made"], "python_path": [folder], **options}) as host:
        runs = [json.loads(host.run(code).stdout) for _ in range(3)]
    return dict(zip(generators, zip(*runs, strict=True), strict=True)), code


def with_seed(seed):
    return {each.replace("SEED", seed): how for each, how in GENERATORS.items()}


@pytest.fixture(autouse=True)
def log(caplog):
    caplog.set_level(logging.INFO, "sandhost")
    return caplog


def test_every_unseeded_generator_differs_between_forks(tmp_path, log):
    from_chance = ["os.urandom(8)", "random.SystemRandom().random()", "int(time.time())"]
    generators = with_seed("") | {f"random.Random({each})": "random()" for each in from_chance}
    drawn, _ = draws(tmp_path, generators)
    assert [each for each, values in drawn.items() if len(set(values)) != 3] == []
    assert "start cold" not in log.text


def test_a_seeded_generator_keeps_its_sequence(tmp_path, log):
    drawn, code = draws(tmp_path, with_seed("42"))
    cold = json.loads(python(code, cwd=tmp_path).stdout)
    assert list(drawn.values()) == [(value,) * 3 for value in cold]
    assert "start cold" not in log.text


def test_generators_that_were_alike_stay_alike(tmp_path):
    drawn, _ = draws(
        tmp_path,
        {
            "(first := nr.default_rng())": "random()",
            "copy.deepcopy(first)": "random()",
            "nr.default_rng(first.bit_generator.seed_seq.entropy)": "random()",
        },
    )
    assert len(set(drawn.values())) == 1
    assert len(set(drawn.popitem()[1])) == 3


def test_a_generator_that_cannot_be_reseeded_is_not_forked(tmp_path, log):
    own = "type('Own', (random.Random,), dict(random=lambda s: s.at, seed=lambda s, _: setattr(s, 'at', os.urandom(8))))()"
    drawn, _ = draws(tmp_path, {own: "random()"})
    assert len(set(drawn[own])) == 3
    assert "cannot be reseeded" in log.text
