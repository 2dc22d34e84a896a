"""Installs the Debian package in a VM with systemd and cgroup v2, and checks who limits sandboxes."""

import contextlib
import json
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
import sandhost
from conftest import ROOT, eventually
from rigs import CACHE, up

pytestmark = [pytest.mark.systemd, pytest.mark.slow]

ENTER = ROOT / "tests/rigs/systemd/enter"
CONFIG = "/etc/sandhost/config.yaml"
DOCTOR = f"sandhost doctor --config {CONFIG} --backend local --json"
LIMIT_CASES = f"sandhost plugin test --config {CONFIG} --filter Limit."
UNIT = "/system.slice/sandhost.service"
USER_MANAGER = "/user.slice/user-1000.slice/user@1000.service"
# This prefix becomes the user without a login session.
AS_USER = "setpriv --reuid user --regid user --clear-groups env HOME=/home/user"
SMALL = {"memory": "96MiB", "cpus": 0.5, "processes": 33}
BY_CGROUP = dict.fromkeys(("memory", "cpus", "processes"), "cgroup v2")
WITHOUT_CGROUP = {
    "memory": "measured many times a second (no cgroup)",
    "cpus": "pinned to whole CPUs (no cgroup)",
    "processes": "RLIMIT_NPROC (no cgroup)",
}


def command_for(script, user):
    if user == "root":
        return [ENTER, "bash", "-ec", script]
    return [ENTER, "runuser", "--login", user, "--command", f"set -e; {script}"]


def shell(script, user="root", input=b""):
    """Runs a script in the VM. Root is in a service that is not delegated, and a user logs in."""
    done = subprocess.run(command_for(script, user), input=input, capture_output=True, timeout=1200)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout.decode()


def put(path, content):
    path = shlex.quote(path)
    shell(f"install -D -m 644 /dev/stdin {path}", input=content)


@pytest.fixture(scope="module", autouse=True)
def vm():
    state = up("systemd")
    # CPack packs the build that is under test, as tools/package does, and compiles nothing.
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cpack", "-B", folder], cwd=ROOT / "build", check=True)
        put("/root/sandhost.deb", next(Path(folder).glob("*.deb")).read_bytes())
    put(CONFIG, (ROOT / "build/rigs/systemd.yaml").read_bytes())
    put("/etc/sandhost/small.json", json.dumps({"timeout": "10m", "limits": SMALL}).encode())
    # Lingering spares each login the start of the user's manager.
    shell("""dpkg --install /root/sandhost.deb
        id sandhost || useradd --system sandhost
        loginctl enable-linger user
        systemctl start user@1000.service""")
    return state


def cgroups():
    return shell("cd /sys/fs/cgroup; find . -mindepth 1 -type d | cut -c 2-").split()


def own_cgroups():
    return [path for path in cgroups() if "/sandhost" in path]


def assert_systemd_has_its_tree_to_itself():
    """Asserts that each cgroup is a unit's, or lies in a unit that systemd says is delegated."""
    units = set()
    for path in cgroups():
        if not re.search(r"\.(slice|scope|service|mount|socket)$", path):
            unit = re.fullmatch(r"(.*\.(scope|service))/.*", path)
            assert unit and unit[1] != USER_MANAGER, path
            units.add(unit[1])
    for unit in units:
        user = "--user" if unit.startswith(USER_MANAGER) else ""
        asked = f"systemctl {user} show --value -p Delegate {Path(unit).name}"
        assert shell(asked, "user" if user else "root") == "yes\n", unit


def limits_and_place(report):
    """Returns how a report says that limits are enforced, and its note about cgroups."""
    assert report["usable"], report
    (note,) = (note for note in report["notes"] if "cgroups" in note)
    return {name: report["limits"][name] for name in BY_CGROUP}, note


def cgroup_of(pid):
    return shell(f"cat /proc/{pid}/cgroup").strip().removeprefix("0::")


def assert_kernel_limits_a_sandbox(tree):
    """Asserts that the one sandbox below `tree` that has 96 MiB has its other limits too."""
    found = shell(f"grep -lx {96 << 20} $(find /sys/fs/cgroup{tree} -name memory.max)")
    (folder,) = map(Path, found.split())
    files = shell(f"cd {folder.parent}; cat pids.max cpu.max; wc -l <cgroup.procs").splitlines()
    # The guest is one process more than the code may have.
    assert files[:2] == ["34", "50000 100000"]
    assert int(files[2]) >= 2


@contextlib.contextmanager
def busy_host(user):
    """Yields the pid of a host whose sandbox runs until the block ends."""
    code = "import sys; print('running', flush=True); sys.stdin.read()"
    run = "sandhost run --config /etc/sandhost/small.json"
    script = f"echo $$; exec {run} -c {shlex.quote(code)}"
    with subprocess.Popen(
        command_for(script, user), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as host:
        pid = int(host.stdout.readline())
        assert host.stdout.readline() == "running\n"
        yield pid


def assert_cases_passed_on_cgroups(output):
    for name, means in BY_CGROUP.items():
        assert f"limit on {name}: {means}\n" in output
    assert re.search(r"\b1\d passed, 0 skipped, 0 failed", output), output


@contextlib.contextmanager
def unit_with(settings):
    """Changes the shipped unit's settings until the block ends, and then stops it."""
    override = "/run/systemd/system/sandhost.service.d/test.conf"
    put(override, "\n".join(["[Service]", *settings, ""]).encode())
    shell("systemctl daemon-reload")
    try:
        yield
    finally:
        shell(f"systemctl stop sandhost; rm {override}; systemctl daemon-reload")


def connect_to_service(vm, folder):
    """Waits for the service's socket, and returns a client that reaches it through the rig."""
    remote, near = "/run/sandhost/sandhost.sock", Path(tempfile.mkdtemp(dir=folder)) / "s"
    shell(f"until test -S {remote}; do systemctl is-failed sandhost && exit 1; sleep 1; done")
    forward = ["-O", "forward", "-L", f"{near}:{remote}"]
    subprocess.run(["ssh", "-F", "none", "-S", vm / "ssh.sock", *forward, "rig"], check=True)
    return sandhost.connect(f"unix:{near}")


def main_pid():
    return int(shell("systemctl show --value -p MainPID sandhost"))


def assert_service_has_cgroups(host):
    limits, place = limits_and_place(vars(host.diagnose("local")[0]))
    assert limits == BY_CGROUP
    assert "sandhost.service" in place
    assert cgroup_of(main_pid()) == f"{UNIT}/sandhost.leaf"


def test_the_service_limits_sandboxes_within_its_unit_across_reloads_and_restarts(vm):
    with unit_with([]), tempfile.TemporaryDirectory() as folder:
        shell("systemctl start sandhost")
        first = main_pid()
        with connect_to_service(vm, folder) as host:
            assert_service_has_cgroups(host)
            with host.session(limits=SMALL) as session:
                assert session.run("print(1)").stdout == "1\n"
                assert_kernel_limits_a_sandbox(UNIT)
                assert_systemd_has_its_tree_to_itself()
            hog = host.run("b'x' * (1 << 30)", limits={"memory": "64MiB"})
            assert hog.status == "out_of_memory"
            assert "oom_kill 0" not in shell(f"cat /sys/fs/cgroup{UNIT}/memory.events")
            shell("systemctl reload sandhost")
            assert_service_has_cgroups(host)
        assert main_pid() == first

        shell(f"kill -KILL {first}")
        eventually(lambda: main_pid() not in (0, first))
        with connect_to_service(vm, folder) as host:
            assert_service_has_cgroups(host)
        assert not [path for path in cgroups() if f"sandhost-{first}-" in path]
    assert own_cgroups() == []


def test_a_durable_session_outlives_a_restart_of_the_service(vm):
    store = "/var/lib/sandhost/sessions"
    with unit_with([]), tempfile.TemporaryDirectory() as folder:
        shell("systemctl start sandhost")
        with connect_to_service(vm, folder) as host:
            session = host.session("kept", durable=True)
            session.run("n = 42")
            session.detach()
        shell("systemctl restart sandhost")
        assert shell(f"stat -c '%U %a' {store}/.. {store}") == "sandhost 700\n" * 2
        with connect_to_service(vm, folder) as host:
            assert host.run("print(n)", session="kept").stdout == "42\n"
            assert host.run(f"ls {store}", language="bash").exit_code == 2
        sessions = "runuser -u sandhost -- env XDG_STATE_HOME=/var/lib sandhost sessions"
        assert shell(f"{sessions} list").splitlines()[1].split()[:2] == ["kept", "owner"]
        shell(f"{sessions} delete kept --client owner")


def test_the_limits_hold_as_the_service():
    # A parent process in the unit's cgroup would keep the host from using it.
    command = f"{LIMIT_CASES} --in-process"
    settings = ["ExecStart=", f"ExecStart={command}", "StandardOutput=truncate:/run/cases"]
    with unit_with([*settings, "Restart=no"]):
        output = shell("systemctl start --wait sandhost || true; cat /run/cases")
    assert_cases_passed_on_cgroups(output)


@pytest.mark.parametrize("user", ["root", "user"])
def test_the_limits_hold_in_a_scope(user):
    assert_cases_passed_on_cgroups(shell(LIMIT_CASES, user))


def test_a_unit_is_left_fit_for_its_next_command():
    # systemd starts both commands in the unit's own cgroup, which enabled controllers would forbid.
    commands = [f"ExecStartPre={DOCTOR}", "ExecStart=", f"ExecStart={DOCTOR}"]
    with unit_with([*commands, "Restart=no", "StandardOutput=append:/run/reports"]):
        output = shell("rm -f /run/reports; systemctl start --wait sandhost; cat /run/reports")
    assert [limits_and_place(json.loads(line))[0] for line in output.splitlines()] == [
        BY_CGROUP
    ] * 2


@pytest.mark.parametrize(
    ("user", "home"), [("root", "/system.slice"), ("user", f"{USER_MANAGER}/app.slice")]
)
def test_each_host_gets_a_scope_that_ends_with_it_however_it_is_killed(user, home):
    with busy_host(user) as first, busy_host(user) as second:
        for pid in first, second:
            assert "sandhost" not in cgroup_of(pid)
            (scope,) = (
                p for p in cgroups() if re.fullmatch(rf"{home}/sandhost-{pid}-\d+.scope", p)
            )
            assert_kernel_limits_a_sandbox(scope)
        assert_systemd_has_its_tree_to_itself()
        shell(f"""helper=$(pgrep --parent {second})
            kill -STOP $helper
            kill -KILL {first} {second} $helper""")
        eventually(lambda: own_cgroups() == [])
    manager = "--user" if user == "user" else ""
    listing = f"systemctl {manager} list-units --all --no-legend 'sandhost-*'"
    eventually(lambda: shell(listing, user) == "")
    assert shell("pgrep -l sandhost || true") == ""


def test_a_user_finds_the_manager_with_an_empty_environment():
    limits, place = limits_and_place(json.loads(shell(f"env -i {DOCTOR}", "user")))
    assert limits == BY_CGROUP
    assert re.search(r"sandhost-\d+-\d+\.scope", place)


def test_another_programs_processes_are_never_moved():
    script = shlex.quote(f"{DOCTOR}; cat /proc/self/cgroup")
    output = shell(
        f"systemd-run --wait --pipe -q -u shared -p Delegate=yes -p User=user sh -c {script}"
    )
    report, cgroup = output.splitlines()
    limits, place = limits_and_place(json.loads(report))
    assert (limits, cgroup) == (WITHOUT_CGROUP, "0::/system.slice/shared.service")
    assert "shared.service is delegated, but it holds other programs" in place


@pytest.mark.parametrize(
    ("prefix", "reason"),
    [(AS_USER, "no systemd manager"), ("unshare --pid --fork --mount-proc", "pid namespace")],
)
def test_a_host_with_no_manager_in_reach_measures_and_says_why(prefix, reason):
    limits, place = limits_and_place(json.loads(shell(f"{prefix} {DOCTOR}")))
    assert limits == WITHOUT_CGROUP
    assert reason in place


def test_a_manager_that_hangs_or_refuses_does_not_stop_the_host():
    as_user = f"{AS_USER} XDG_RUNTIME_DIR=/run/user/1000"
    hung = f"""manager=$(systemctl show --value -p MainPID user@1000)
        trap 'kill -CONT $manager' EXIT
        kill -STOP $manager
        {as_user} {DOCTOR}"""
    refused = f"""printf '#!/bin/sh\\necho Not today. >&2; exit 1' >/run/refuse
        install /run/refuse /opt/refuse
        unshare --mount sh -c 'mount --bind /opt/refuse /usr/bin/systemd-run && {DOCTOR}'"""
    for script, reason in (hung, "it did not answer in time"), (refused, "Not today."):
        limits, place = limits_and_place(json.loads(shell(script)))
        assert limits == WITHOUT_CGROUP
        assert f"systemd gave no scope ({reason})" in place
    assert own_cgroups() == []


def test_a_container_uses_only_the_cgroups_that_its_entry_point_has_prepared():
    inside = f"""umount /sys/fs/cgroup
        mount -t cgroup2 none /sys/fs/cgroup
        {DOCTOR}
        cd /sys/fs/cgroup
        mkdir main
        echo $$ >main/cgroup.procs
        echo +memory +pids +cpu >cgroup.subtree_control
        {DOCTOR}
        ls -d */"""
    container = f"unshare --cgroup --mount bash -ec {shlex.quote(inside)}"
    output = shell(f"systemd-run --scope -q -p Delegate=yes {container}")
    before, after, *folders = output.splitlines()
    assert limits_and_place(json.loads(before))[0] == WITHOUT_CGROUP
    assert limits_and_place(json.loads(after)) == (BY_CGROUP, "cgroups are made in /sys/fs/cgroup")
    assert folders == ["main/"]


# Debian's kernel lacks Ubuntu's restriction. This profile has its effect on any helper that has no
# profile of its own: the user namespace is made, but gives no capabilities.
STAND_IN = """profile stand-in /**/sandhost-local-helper flags=(attach_disconnected) {
  file, network, unix, signal, ptrace, mount, umount, pivot_root,
  deny capability,
}"""
PROFILE = "/etc/apparmor.d/sandhost-local-helper"


@pytest.fixture
def apparmor4():
    """Checks that Debian 12's AppArmor got no profile, and then installs Debian 13's parser."""
    shell(f"test ! -e {PROFILE}; systemctl reload apparmor")
    archive = subprocess.check_output(["tar", "-C", CACHE, "-c", "apparmor4"])
    script = """tar -C /opt -x
        cd "$(mktemp -d)"
        chmod 755 .
        install -D /opt/apparmor4/4.0 etc/apparmor.d/abi/4.0
        mkdir -p DEBIAN usr/local/sbin
        printf '%s\n' 'Package: apparmor4' 'Version: 4' 'Architecture: all' >DEBIAN/control
        printf '%s\n' '#!/bin/sh' 'at=/opt/apparmor4' \
          'exec $at/ld-linux-x86-64.so.2 --library-path $at $at/apparmor_parser "$@"' >/run/parser
        install /run/parser usr/local/sbin/apparmor_parser
        dpkg-deb --build . /root/apparmor4.deb
        dpkg --install /root/apparmor4.deb"""
    shell(script, input=archive)
    put("/run/stand-in", STAND_IN.encode())
    shell("/sbin/apparmor_parser --replace --skip-cache /run/stand-in")
    yield
    shell("""/sbin/apparmor_parser --remove /run/stand-in
        for file in $(find /etc/apparmor.d -name 'sandhost-*'); do
          apparmor_parser --remove $file || true
          rm $file
        done
        dpkg --purge apparmor4""")


def doctor_as_on_ubuntu(prefix):
    """Returns the report that a user gets where Ubuntu's sysctl is set, and the command in it."""
    # A sandbox gets its own /proc only if a complete one is mounted somewhere.
    script = f"""mount -t proc proc /mnt
        mount -t tmpfs tmpfs /proc/sys/kernel
        cp -r /mnt/sys/kernel/random /proc/sys/kernel
        echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
        {AS_USER} {shlex.quote(prefix)}/bin/{DOCTOR}"""
    report = json.loads(shell(f"unshare --mount bash -ec {shlex.quote(script)} || true"))
    advice, _, command = (report["problem"] or "").partition(", run: ")
    return report["usable"], advice, command


def test_apparmor_profiles_from_the_package_and_from_doctor(apparmor4):
    def obey(command):
        shell(f'sudo() {{ "$@"; }}; {command}')

    # The package's trigger has loaded its profile, which a sandbox's interpreter inherits.
    label = "print(open('/proc/self/attr/apparmor/current').read(), end='')"
    run = f"{AS_USER} sandhost run --config {CONFIG} -c {shlex.quote(label)}"
    assert shell(run) == "sandhost-local-helper (unconfined)\n"

    odd = '/home/user/it\'s "a" $(venv) *?[x]{y,z}@{HOME}\\ é\n#'
    shell(f"""mkdir -p {shlex.quote(odd)}
        cd {shlex.quote(odd)}
        mkdir -p bin lib
        cp -a /usr/bin/sandhost bin
        cp -a /usr/lib/sandhost /usr/lib/libsandhost.* lib
        chown -R user .""")
    usable, advice, command = doctor_as_on_ubuntu(odd)
    assert not usable
    assert "user namespaces are denied" in advice
    assert "Users other than root can replace" in advice
    obey(command)
    assert doctor_as_on_ubuntu(odd)[0]

    shell(f"dpkg --remove sandhost; test ! -e {PROFILE}")
    assert "sandhost-local-helper (" not in shell("cat /sys/kernel/security/apparmor/profiles")
    shell(f"dpkg --install /root/sandhost.deb; apparmor_parser --remove {PROFILE}; rm {PROFILE}")
    usable, advice, command = doctor_as_on_ubuntu("/usr")
    assert not usable
    assert "can replace" not in advice
    assert command.endswith(PROFILE)
    obey(command)
    assert doctor_as_on_ubuntu("/usr")[0]
