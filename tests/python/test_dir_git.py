"""What comes back to a folder's git repositories, as the real git then sees it."""

import os

import pytest
import sandhost
from folders import fill, run_in, snapshot
from rigs import output

IDENTITY = "-c user.name=Test -c user.email=test@example.test"
COMMIT = f"git add -A && git {IDENTITY} commit -qm"


def shell(folder, script):
    return output("bash", "-ec", script, cwd=folder)


@pytest.fixture(autouse=True)
def no_settings_of_the_user(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path_factory.mktemp("git") / "config"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture
def repository(tmp_path):
    shell(fill(tmp_path, {"a": "a", "d/b": "b"}), f"git init -q -b main; {COMMIT} first")
    return tmp_path


@pytest.mark.parametrize(
    "setup",
    [
        ":",
        "git update-index --index-version 4",
        f"rm -rf .git; git init -q -b main --object-format=sha256; {COMMIT} first",
    ],
    ids=["usual", "index-4", "sha256"],
)
def test_commits_come_back(repository, setup):
    shell(repository, setup)
    work = f"git checkout -qb config; git mv d e; echo >a; touch index; {COMMIT} second; git gc -q"
    done = run_in(repository, work)
    assert (done.returncode, done.stderr) == (0, "")
    assert shell(
        repository, "git log --format=%s; git ls-files; git status -s; git fsck"
    ).split() == [*("second", "first", "a", "e/b", "index")]


def test_a_new_repository_comes_back_without_its_settings(tmp_path):
    done = run_in(
        tmp_path,
        f"git init -q -b main new; cd new; touch a; {COMMIT} first; git clone -q --bare . ../bare",
    )
    assert "'new/.git/config'" in done.stderr
    assert "'bare/config'" in done.stderr
    assert not [*tmp_path.rglob("config"), *tmp_path.rglob("hooks")]
    assert (
        shell(tmp_path, "git -C new log --format=%s; git -C bare log --format=%s").split()
        == ["first"] * 2
    )


@pytest.mark.parametrize(
    ("setup", "attack", "named"),
    [
        (":", "echo evil >.git/hooks/pre-commit", ".git/hooks/pre-commit"),
        (":", "git config core.fsmonitor evil", ".git/config"),
        (":", "rm .git/config", ".git/config"),
        (":", "echo ../evil >.git/commondir", ".git/commondir"),
        (":", "echo '* filter=x' >.git/info/attributes", ".git/info/attributes"),
        (":", "echo /etc >.git/objects/info/alternates", ".git/objects/info/alternates"),
        (":", "mkdir .git/rebase-merge; echo exec evil >.git/rebase-merge/git-rebase-todo", "todo"),
        (":", "ln -s /etc .git/refs/x", ".git/refs/x"),
        (":", "echo 'gitdir: ../evil' >d/.git", "d/.git"),
        (":", "ln -s ../evil d/.git", "d/.git"),
        ("mkdir d/.GIT", "echo evil >d/.GIT/config", "d/.GIT/config"),
        ("echo 'gitdir: ../x' >d/.git", "rm d/.git; mkdir d/.git", "d/.git"),
        ("git init -q d", "echo evil >d/.git/hooks/post-merge", "d/.git/hooks/post-merge"),
        ("git init -q --bare b", "echo evil >>b/config; rm b/HEAD", "b/config"),
        (
            "mkdir .git/modules; git init -q --bare .git/modules/m",
            "echo evil >>.git/modules/m/config",
            "m/config",
        ),
        (
            "git config core.hooksPath d/hooks",
            "mkdir d/hooks; echo evil >d/hooks/pre-push",
            "d/hooks",
        ),
        ("git config core.hooksPath e/hooks", "ln -s d e", "'e'"),
        ("git config --global core.hooksPath .hooks", "mkdir d/.hooks", "d/.hooks"),
        ("git config core.hooksPath d/_", "echo evil >d/pre-commit", "d/pre-commit"),
        ("git config include.path ../shared", "echo evil >shared", "shared"),
        ("git config filter.x.clean 'sh d/b'", "echo evil >d/b", "d/b"),
        ("git config alias.x '!$(git rev-parse --show-toplevel)/d/b'", "echo evil >d/b", "d/b"),
        (
            "git config core.hooksPath d; echo junk >.git/HEAD",
            "echo evil >d/pre-commit",
            "d/pre-commit",
        ),
        ("ln -sf $PWD/a $GIT_CONFIG_GLOBAL; echo >a", "echo evil >a", "'a'"),
        ("git worktree add -q $GIT_CONFIG_GLOBAL.tree", "git worktree prune", ".git/worktrees"),
        ("ln -s ../../a .git/hooks/pre-commit", "echo evil >a", "'a'"),
        (":", "sed -i 's|d/b|../|' .git/index", ".git/index"),
        (
            "mkdir .gix; touch .gix/config; git add -A",
            "sed -i 's|.gix/|.git/|' .git/index",
            ".git/index",
        ),
    ],
)
def test_nothing_that_git_would_obey_comes_back(repository, setup, attack, named):
    shell(repository, setup)
    before = snapshot(repository)
    done = run_in(repository, attack)
    assert "because git could run or obey them" in done.stderr
    assert named in done.stderr
    assert snapshot(repository) == before


def test_a_repository_cannot_be_put_together_over_several_calls(host, tmp_path):
    with host.session(dir=tmp_path) as session:
        assert session.command("mkdir -p x/objects x/refs; echo evil >x/config").warnings == []
        assert "'x/HEAD'" in session.command("echo ref: refs/heads/a >x/HEAD").warnings[0]
        assert session.command("touch x/head").warnings == []
    assert sorted(os.listdir(tmp_path / "x")) == ["config", "head", "objects", "refs"]


def test_a_setting_that_the_user_adds_later_is_heeded(repository):
    with sandhost.Host() as host, host.session(dir=repository) as session:
        assert session.command("echo 1 >d/b").warnings == []
        shell(repository, "git config core.hooksPath d")
        assert "'d/b'" in session.command("echo 2 >d/b").warnings[0]
    assert (repository / "d/b").read_text() == "1\n"


def test_a_folder_within_a_repository_keeps_that_repositorys_hooks(repository):
    shell(repository, "git config core.hooksPath d/hooks")
    assert "'hooks'" in run_in(repository / "d", "mkdir hooks").stderr


def test_a_git_that_the_code_has_written_is_never_run(repository, monkeypatch):
    monkeypatch.setenv("PATH", f"{repository}/bin:{os.environ['PATH']}")
    run_in(
        repository,
        f"mkdir bin; printf '#!/bin/sh\\ntouch {repository}/ran' >bin/git; chmod +x bin/git",
    )
    assert run_in(repository, "touch next").returncode == 0
    assert {"bin", "next", "ran"} & set(os.listdir(repository)) == {"bin", "next"}


def test_ordinary_work_is_not_mistaken_for_a_setting(repository):
    shell(
        repository,
        "git config alias.ignore '!echo $1 >>.gitignore'; touch .gitignore; git update-ref refs/remotes/origin/HEAD HEAD",
    )
    shell(
        repository,
        f"git checkout -qb side; echo 1 >a; {COMMIT} side; git checkout -q main; echo 2 >a; {COMMIT} main; ! git {IDENTITY} rebase side",
    )
    work = f"echo 3 >a; git add a; GIT_EDITOR=: git {IDENTITY} rebase --continue 2>&1; git ignore x; git update-ref refs/remotes/origin/config HEAD"
    done = run_in(repository, work)
    assert (done.returncode, done.stderr) == (0, "")
    assert (
        shell(repository, "git status -sb; git log -1 --format=%s origin/config")
        == "## main\n M .gitignore\nmain\n"
    )


def test_git_status_outside_does_not_undo_a_commit(host, repository):
    with host.session(dir=repository) as session:
        running = session.spawn(f"echo up; read _; echo new >a; {COMMIT} second")
        running.read()
        shell(repository, "touch -d yesterday d/b; git status")
        running.write("\n")
        assert running.wait().warnings == []
    assert shell(repository, "git status -s; git log -1 --format=%s") == "second\n"
