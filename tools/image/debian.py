"""Makes a root from packages, by mmdebstrap, from the mirrors that this machine is set to."""

import configparser
import json
import os
import platform
import re
import ssl
from dataclasses import dataclass
from pathlib import Path

from .shell import ask, require, run, say

USUAL_PACKAGES = ("python3", "python3-pip", "python3-venv", "nodejs", "ca-certificates", "mawk")
USUAL_SUITE = "bookworm"
LEFT_OUT = ("doc", "info", "locale", "man")
ADVICE = (
    "mmdebstrap failed; see above. It needs Debian's mirror, and root or a range in /etc/subuid"
)

# These run outside the new root, which is $1. Whatever the user typed reaches them only as data.
UNPACK_INPUTS = 'printf %s "$SANDHOST_REQUIREMENTS" >"$1/tmp/requirements"; cp /etc/hosts "$1/etc/"'
# The epoch ties bytecode to its source by hash. By time it would be stale, as mmdebstrap clamps those.
PIP_INSTALL = (
    'chroot "$1" env -u PYTHONPATH -u PYTHONHOME PATH=/usr/bin:/bin HOME=/tmp TMPDIR=/tmp PIP_BREAK_SYSTEM_PACKAGES=1 '
    "PIP_CERT=/tmp/authorities REQUESTS_CA_BUNDLE=/tmp/authorities NETRC=/tmp/netrc "
    "SOURCE_DATE_EPOCH=315532800 "
    "python3 -m pip install --no-cache-dir --root-user-action=ignore -r /tmp/requirements"
)
TIDY = (
    'find "$1/tmp" -mindepth 1 -delete; rm -f "$1/etc/hosts" "$1/etc/hostname" "$1/etc/resolv.conf"'
)


@dataclass(frozen=True)
class Sources:
    suite: str
    lines: tuple[str, ...]

    @staticmethod
    def find(suite: str | None, mirror: str | None) -> "Sources":
        system = platform.freedesktop_os_release()
        own = system.get("VERSION_CODENAME") if system["ID"] == "debian" else None
        suite = suite or own or USUAL_SUITE
        if mirror:
            return Sources(suite, (mirror,))
        fields = "$(REPO_URI) $(RELEASE) $(COMPONENT)"
        listed = ask(
            "apt-get",
            "indextargets",
            "--no-release-info",
            "--format",
            fields,
            "Created-By: Packages",
        )
        found = sorted({tuple(line.split()) for line in listed.splitlines()})
        releases = {f"{own}{end}": f"{suite}{end}" for end in ("", "-updates", "-security")}
        # Other publishers name their releases after Debian's too.
        debians = ask(
            "apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian"
        ).split()
        debians = debians or [each[0] for each in found if "debian" in each[0]]
        lines = [
            f"deb {each[0]} {releases[each[1]]} main"
            for each in found
            if each[1] in releases and each[2:] == ("main",) and each[0] in debians
        ]
        return Sources(suite, tuple(lines))


def bootstrap(
    sources: Sources, options: list[str], output: Path, variables: dict[str, str]
) -> None:
    require("mmdebstrap", *(["newuidmap"] if os.geteuid() else []))
    proxies = re.findall(
        r"^Acquire::https?::(?:Proxy|CaInfo)\b.*", ask("apt-config", "dump"), re.M | re.I
    )
    options = [*options, *(f"--aptopt={line}" for line in proxies)]
    # They may hold passwords, which no sandbox should find.
    options.append(
        '--customize-hook=rm -f "$1/etc/apt/apt.conf.d/99mmdebstrap"; sed -i "s|//[^/]*@|//|" "$1/etc/apt/sources.list"'
    )
    # As root it would mount things where the whole machine sees them.
    own_mounts = ["unshare", "--mount"] if ask("unshare", "--mount", "echo") else []
    with output.open("wb") as archive:
        run(
            *own_mounts,
            "mmdebstrap",
            "--format=tar",
            *options,
            sources.suite,
            "-",
            *sources.lines,
            stdout=archive,
            variables=variables,
            advice=ADVICE,
        )


def _pip_settings() -> dict[str, str]:
    """pip's config files, as the variables that mean the same."""
    home = Path.home()
    own = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    files = configparser.RawConfigParser()
    files.read(
        [
            "/etc/xdg/pip/pip.conf",
            "/etc/pip.conf",
            home / ".pip/pip.conf",
            own / "pip/pip.conf",
            os.environ.get("PIP_CONFIG_FILE", ""),
        ]
    )
    settings: dict[str, str] = {}
    for section in filter(files.has_section, ("global", "install")):
        settings |= {
            "PIP_" + key.upper().replace("-", "_"): value for key, value in files.items(section)
        }
    settings |= {key: value for key, value in os.environ.items() if key.startswith("PIP_")}
    # The rest say where this machine's own packages go.
    return {
        key: value if re.search("INDEX|PROXY|TRUSTED|CERT$|TIMEOUT|RETRIES", key) else ""
        for key, value in settings.items()
    }


def _pip_hooks(work: Path, settings: dict[str, str]) -> list[str]:
    usual = ssl.get_default_verify_paths().cafile
    bundles = {settings.get("PIP_CERT"), os.environ.get("REQUESTS_CA_BUNDLE"), usual}
    (work / "authorities").write_bytes(
        b"\n".join(Path(path).read_bytes() for path in bundles if path)
    )
    netrc = Path(os.environ.get("NETRC") or Path.home() / ".netrc")
    (work / "netrc").touch(0o600)
    (work / "netrc").write_bytes(netrc.read_bytes() if netrc.is_file() else b"")
    uploads = [
        f"upload {json.dumps(str(work / name))} /tmp/{name}" for name in ("authorities", "netrc")
    ]
    return [*uploads, UNPACK_INPUTS, PIP_INSTALL]


def _npm_hooks(work: Path, packages: list[str]) -> list[str]:
    """With this machine's npm, which knows its mirror. No package's script runs here."""
    say("fetching npm packages")
    run(
        "npm",
        "install",
        "--prefix",
        work / "npm",
        "--ignore-scripts",
        "--no-audit",
        "--no-fund",
        "--no-package-lock",
        "--",
        *packages,
    )
    (work / "npm/node_modules/.package-lock.json").unlink(missing_ok=True)
    # At the top, where both `require` and `import` look from any folder.
    return [
        f"copy-in {json.dumps(str(work / 'npm/node_modules'))} /",
        'chown -R 0:0 "$1/node_modules"',
    ]


def make_root(sources: Sources, packages: dict[str, list[str]], work: Path) -> Path:
    apt, pip, npm = packages["apt"], packages["pip"], packages["npm"]
    settings = _pip_settings()
    hooks = [
        *(_pip_hooks(work, settings) if pip else []),
        *(_npm_hooks(work, npm) if npm else []),
        TIDY,
    ]
    options = ["--variant=essential", "--include=" + ",".join([*USUAL_PACKAGES, *apt])]
    options += [f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in LEFT_OUT]
    options += [
        "--dpkgopt=path-include=/usr/share/doc/*/copyright",
        "--dpkgopt=path-include=/usr/share/man/man[1-9]",
    ]
    options += [f"--customize-hook={hook}" for hook in hooks]
    say(f"installing Debian {sources.suite}")
    bootstrap(
        sources, options, work / "debian.tar", {**settings, "SANDHOST_REQUIREMENTS": "\n".join(pip)}
    )
    return work / "debian.tar"
