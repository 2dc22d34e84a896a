"""Makes a root file system with mmdebstrap, from the mirrors that this machine is set to use."""

import configparser
import json
import os
import platform
import re
import ssl
from dataclasses import dataclass
from pathlib import Path

from .messages import print_message
from .programs import output_of, require, run

BASE_PACKAGES = (
    "python3",
    "python-is-python3",
    "python3-pip",
    "python3-venv",
    "nodejs",
    "ca-certificates",
    "mawk",
)
# Maps each language that the base packages lack to the packages that it needs.
LANGUAGE_PACKAGES = {
    "c": ("gcc", "libc6-dev"),
    "cpp": ("g++",),
    "go": ("golang-go",),
    "java": ("default-jdk-headless",),
    "r": ("r-base-core", "fonts-dejavu-core"),
    "rust": ("rustc",),
    "typescript": ("node-typescript",),
}
DEFAULT_SUITE = "bookworm"
PATH_FILTERS = (
    *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale", "man")),
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    "--dpkgopt=path-include=/usr/share/man/man[1-9]",
)
ADVICE = (
    "mmdebstrap failed; see above. It needs Debian's mirror, and root or a range in /etc/subuid"
)

# mmdebstrap runs the following hooks outside the new root, whose path is $1. What the user typed
# reaches them only as data, and never as shell code.
UNPACK_INPUTS = 'printf %s "$SANDHOST_REQUIREMENTS" >"$1/tmp/requirements"; cp /etc/hosts "$1/etc/"'
# SOURCE_DATE_EPOCH makes Python check bytecode by its source's hash. A check by modification time
# would find it stale, because mmdebstrap changes those times.
PIP_INSTALL = (
    'chroot "$1" env -u PYTHONPATH -u PYTHONHOME PATH=/usr/bin:/bin HOME=/tmp TMPDIR=/tmp PIP_BREAK_SYSTEM_PACKAGES=1 '
    "PIP_CERT=/tmp/authorities REQUESTS_CA_BUNDLE=/tmp/authorities NETRC=/tmp/netrc "
    "SOURCE_DATE_EPOCH=315532800 "
    "python3 -m pip install --no-cache-dir --root-user-action=ignore -r /tmp/requirements"
)
CLEAN_UP = (
    'find "$1/tmp" -mindepth 1 -delete; rm -f "$1/etc/hosts" "$1/etc/hostname" "$1/etc/resolv.conf"'
)


@dataclass(frozen=True)
class AptSources:
    """A Debian release and its mirrors. With no lines, mmdebstrap uses its default mirror."""

    suite: str
    lines: tuple[str, ...]

    @staticmethod
    def find(suite: str | None, mirror: str | None) -> "AptSources":
        """Returns the given suite and mirror, with this machine's own for any that is None."""
        system = platform.freedesktop_os_release()
        own = system.get("VERSION_CODENAME") if system["ID"] == "debian" else None
        suite = suite or own or DEFAULT_SUITE
        if mirror:
            return AptSources(suite, (mirror,))
        fields = "$(REPO_URI) $(RELEASE) $(COMPONENT)"
        listed = output_of(
            "apt-get",
            "indextargets",
            "--no-release-info",
            "--format",
            fields,
            "Created-By: Packages",
        )
        found = sorted({tuple(line.split()) for line in listed.splitlines()})
        releases = {f"{own}{end}": f"{suite}{end}" for end in ("", "-updates", "-security")}
        # Other publishers also name their releases after Debian's, so the origin is checked.
        debians = output_of(
            "apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian"
        ).split()
        debians = debians or [each[0] for each in found if "debian" in each[0]]
        lines = [
            f"deb {each[0]} {releases[each[1]]} main"
            for each in found
            if each[1] in releases and each[2:] == ("main",) and each[0] in debians
        ]
        return AptSources(suite, tuple(lines))


def bootstrap(
    sources: AptSources, options: list[str], output: Path, variables: dict[str, str]
) -> None:
    """Runs mmdebstrap with this machine's proxy settings, and writes a tar archive to `output`."""
    require("mmdebstrap", *(["newuidmap"] if os.geteuid() else []))
    proxies = re.findall(
        r"^Acquire::https?::(?:Proxy|CaInfo)\b.*", output_of("apt-config", "dump"), re.M | re.I
    )
    options = [*options, *(f"--aptopt={line}" for line in proxies)]
    # The proxies' and mirrors' URLs may hold passwords, which must not stay in the image.
    options.append(
        '--customize-hook=rm -f "$1/etc/apt/apt.conf.d/99mmdebstrap"; sed -i "s|//[^/]*@|//|" "$1/etc/apt/sources.list"'
    )
    # Under root, mmdebstrap's mounts would otherwise be visible to the whole machine.
    own_mounts = ["unshare", "--mount"] if output_of("unshare", "--mount", "echo") else []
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
    """Returns this machine's pip settings as environment variables."""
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
    # Only network settings are kept. The others could change where pip installs, so they are blanked.
    return {
        key: value if re.search("INDEX|PROXY|TRUSTED|CERT$|TIMEOUT|RETRIES", key) else ""
        for key, value in settings.items()
    }


def _pip_hooks(work: Path, settings: dict[str, str]) -> list[str]:
    """Returns the hooks that run pip in the new root, with this machine's CAs and netrc."""
    system_bundle = ssl.get_default_verify_paths().cafile
    bundles = {settings.get("PIP_CERT"), os.environ.get("REQUESTS_CA_BUNDLE"), system_bundle}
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
    """Fetches the packages, and returns the hooks that copy them into the new root.

    This machine's npm is used because it knows the mirror, so no package's scripts may run.
    """
    print_message("fetching npm packages")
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
    # The packages go in /node_modules, where both `require` and `import` find them from any folder.
    return [
        f"copy-in {json.dumps(str(work / 'npm/node_modules'))} /",
        'chown -R 0:0 "$1/node_modules"',
    ]


def make_root(sources: AptSources, packages: dict[str, list[str]], work: Path) -> Path:
    """Installs the "apt", "pip" and "npm" packages, and returns the path of the root's archive."""
    apt, pip, npm = packages["apt"], packages["pip"], packages["npm"]
    settings = _pip_settings()
    hooks = [
        *(_pip_hooks(work, settings) if pip else []),
        *(_npm_hooks(work, npm) if npm else []),
        CLEAN_UP,
    ]
    options = ["--variant=essential", "--include=" + ",".join([*BASE_PACKAGES, *apt])]
    options += PATH_FILTERS
    options += [f"--customize-hook={hook}" for hook in hooks]
    print_message(f"installing Debian {sources.suite}")
    bootstrap(
        sources, options, work / "debian.tar", {**settings, "SANDHOST_REQUIREMENTS": "\n".join(pip)}
    )
    return work / "debian.tar"
