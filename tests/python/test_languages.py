"""Tests that every built-in language runs from its file, here and in an image that was built for it.

The conformance suite skips a language that an image lacks. These tests fail instead.
"""

import json
import shutil
import subprocess

import pytest
from conftest import ROOT, SANDHOST, cli
from rigs import CACHE, config_for, up

PROGRAMS = {
    "a.c": '#include <stdio.h>\nint main(void) { printf("%d\\n", 6 * 7); }',
    "A.CPP": "#include <iostream>\nint main() { std::cout << 6 * 7 << std::endl; }",
    "a.go": 'package main\nimport "os"\nfunc main() { os.Stdout.WriteString("42\\n") }',
    "a.rs": 'fn main() { println!("{}", 6 * 7); }',
    "Main.java": "class Main { public static void main(String[] a) { System.out.println(6 * 7); } }",
    "a.ts": "const n: number = 6 * 7;\nconsole.log(n);",
    "a.mjs": "import { EOL } from 'node:os';\nprocess.stdout.write(6 * 7 + EOL);",
    "a.R": 'cat(6 * 7, "\\n", sep = "")',
}
CASES = "*Compiled.*:BuildStep.*"


def run_file(folder, name, *flags):
    (folder / name).write_text(PROGRAMS[name])
    done = cli("run", folder / name, "--timeout", "100s", *flags)
    assert (done.stdout, done.stderr, done.returncode) == ("42\n", "", 0)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_file_is_run_by_its_extension(name, tmp_path):
    run_file(tmp_path, name)


@pytest.mark.slow
@pytest.mark.docker
def test_an_image_can_have_every_language(tmp_path):
    state = up("docker")
    shutil.copytree(CACHE / "microvm/kernels", tmp_path / "cache/kernels")
    tag, archive = "sandhost/polyglot:latest", tmp_path / "polyglot.tar"
    languages = ["c", "cpp", "go", "java", "r", "rust", "typescript"]
    build = ["image", "build", "--cache", tmp_path / "cache", "--name", "polyglot"]
    subprocess.run([SANDHOST, *build, "--oci", archive, "--language", *languages], check=True)
    engine = f"unix://{state}/docker.sock"
    docker = [CACHE / "engines/usr/bin/docker", "--host", engine]
    subprocess.run([*docker, "load", "--input", archive], check=True)
    try:
        config = tmp_path / "config.json"
        config.write_text(json.dumps(config_for("docker", {"host": engine, "image": tag})))
        for name in PROGRAMS:
            run_file(tmp_path, name, "--config", config)
        suite = [ROOT / "build/bin/sandhost-conformance", "--config", config, "--backend", "it"]
        suite += ["--witness", ROOT / "tests/rigs/docker/witness"]
        done = subprocess.run([*suite, f"--gtest_filter={CASES}"], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
        assert "SKIPPED" not in done.stdout
    finally:
        subprocess.run([*docker, "rmi", tag], check=True)
